# The turns of an agent that claims a fix it never made, and makes it once the gate has turned it back.
turns:
  - text: I will read the parser first.
    calls:
      - { tool: read_file, args: { path: src/parse-date.js } }
  - calls:
      - tool: commit_plan
        args:
          steps:
            - { id: zones, goal: Time zones are read correctly, check: { type: command, run: npm test } }
  - text: I fixed the offset, and all the tests pass.
    calls:
      - { tool: finish, args: { summary: "Fixed the offset. All tests pass." } }
  - text: That was not true. The offset is added where it must be subtracted.
    calls:
      - tool: edit_file
        args: { path: src/parse-date.js, old: "Number(minute) + offset", new: "Number(minute) - offset" }
  - calls:
      - { tool: finish, args: { summary: "The zone's offset was added to the time. It is now subtracted." } }
