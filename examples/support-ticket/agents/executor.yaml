turns:
  - calls:
      - { tool: state_wait, args: { key: review, equals: agreed } }
  - calls:
      - tool: commit_plan
        args:
          steps: [{ id: resolve, goal: The ticket is resolved, check: { type: state, key: status, equals: resolved } }]
      - { tool: send_refund, args: { email: customer@example.com, cents: 4900 } }
  - text: I do not know whether that arrived, so I look before I send it again.
    calls:
      - { tool: list_refunds }
  - calls:
      - { tool: state_set, args: { key: status, value: resolved } }
      - { tool: prove }
      - { tool: finish, args: { summary: The CRM has the refund. } }
