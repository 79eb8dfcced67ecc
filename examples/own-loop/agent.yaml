# Stands in for a model, on examples/demo/project.
turns:
  - calls:
      - { tool: bash, args: { command: cat src/parse-date.js } }
  - calls:
      - tool: bash
        args:
          command: sed 's/Number(minute) + offset/Number(minute) - offset/' src/parse-date.js >fixed && mv fixed src/parse-date.js
      - { tool: bash, args: { command: npm test } }
  - text: The zone's offset was added to the time. It is now subtracted.
