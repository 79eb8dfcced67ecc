name: fix the date parser
prompt: Dates with a time zone are parsed wrongly. Fix it.
model: script:agent.yaml
checks:
  - npm test
