turns:
  - calls:
      - { tool: read_file, args: { path: charges.csv } }
  - text: Order 1041 was charged twice.
    calls:
      - tool: commit_plan
        args: { steps: [{ id: refund, goal: A refund is proposed, check: { type: state, key: refund } }] }
      - { tool: state_set, args: { key: refund, value: { cents: 4900, reason: Order 1041 was charged twice. } } }
      - { tool: prove }
      - { tool: finish, args: { summary: One of the two charges is owed back. } }
