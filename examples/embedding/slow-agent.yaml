turns:
  - calls:
      - { tool: bash, args: { command: sleep 600, timeoutSeconds: 900 } }
