turns:
  - calls:
      - tool: commit_plan
        args:
          steps:
            - id: isClientError
              goal: Errors have isClientError.
              check: { type: file, path: index.js, contains: prototype.isClientError }
  - calls:
      - tool: edit_file
        args:
          path: index.js
          old: |
            FastifyError.prototype.toString = toString
          new: |
            FastifyError.prototype.toString = toString

              FastifyError.prototype.isClientError = function () {
                return this.statusCode >= 400 && this.statusCode < 500
              }
  - calls:
      - tool: prove
      - { tool: finish, args: { summary: Added isClientError. } }
