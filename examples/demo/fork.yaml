# The turns of a fork that is steered toward another fix.
turns:
  - text: Date can read this format itself, once the text is known to fit it.
    calls:
      - tool: write_file
        args:
          path: src/parse-date.js
          content: |
            const FORMAT = /^\d{4}-\d\d-\d\dT\d\d:\d\d(Z|[+-]\d\d:\d\d)$/;

            /** Parses a time such as 2026-03-01T09:30+02:00. */
            export function parseDate(text) {
              if (!FORMAT.test(text)) throw new RangeError(`Not a date: ${text}`);
              return new Date(text);
            }
      - { tool: finish, args: { summary: "Date now does the parsing, so there is no offset to get wrong." } }
