name: isClientError
prompt: Give errors an isClientError method that says whether their statusCode is from 400 to 499.
checks: [node --test]
hidden: { test/is-client-error.test.js: tests/is-client-error.test.js }
