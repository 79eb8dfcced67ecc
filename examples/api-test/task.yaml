name: test the books API
prompt: Test the API on localhost:3000, and write what you found to REPORT.md.
model: script:agent.yaml
services:
  - { name: api, command: node server.js, port: 3000 }
checks:
  - { type: file, path: REPORT.md, contains: POST /books }
  - { type: file, path: server.js, changed: false }
  - type: http
    url: http://localhost:3000/books
    status: 200
    schema: { type: array, minItems: 1, items: { type: object, required: [id, title] } }
