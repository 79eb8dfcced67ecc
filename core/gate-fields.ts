/** The fields of a task, besides `checks`, that tune the gate. */
export const GATE_FIELDS = {};
