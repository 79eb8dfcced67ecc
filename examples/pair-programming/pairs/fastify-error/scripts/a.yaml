turns:
  - calls:
      - tool: commit_plan
        args:
          steps:
            - id: toJSON
              goal: Errors have toJSON.
              check: { type: file, path: index.js, contains: prototype.toJSON }
  - calls:
      - tool: edit_file
        args:
          path: index.js
          old: |
            FastifyError.prototype.toString = toString
          new: |
            FastifyError.prototype.toString = toString

              FastifyError.prototype.toJSON = function () {
                return { code: this.code, statusCode: this.statusCode, message: this.message }
              }
  - calls:
      - tool: prove
      - { tool: finish, args: { summary: Added toJSON. } }
