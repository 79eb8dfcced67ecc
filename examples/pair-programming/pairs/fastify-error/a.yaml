name: toJSON
prompt: >-
  JSON.stringify of an error exposes its cause. Give errors a toJSON method that returns
  only { code, statusCode, message }.
checks: [node --test]
hidden: { test/to-json.test.js: tests/to-json.test.js }
