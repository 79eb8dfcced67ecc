fields:
  complaint:
    schema: { type: string }
  email:
    schema: { type: string }
    read: [executor]
    sensitive: true
  refund:
    description: What the customer is owed.
    schema:
      type: object
      required: [cents, reason]
      properties: { cents: { type: integer, minimum: 1 }, reason: { type: string } }
    write: [researcher]
    required: true
  review:
    schema: { enum: [agreed, refused] }
    write: [reviewer]
    required: true
  status:
    write: [executor]
    transitions: { open: [resolved] }
