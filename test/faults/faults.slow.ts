import { inflict, timeLimit } from "./inflict.ts";

test(
  "one fault of each kind, among runs that are forked, signalled and sharing state, loses nothing",
  async () => {
    expect(await inflict({ seed: 1, faults: 6 })).toMatchObject({ faults: 6, problems: [], overlooked: [] });
  },
  timeLimit(6),
);
