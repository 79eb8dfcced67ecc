import { inflict, timeLimit } from "./inflict.ts";

test(
  "one fault of each kind, among runs that are forked, reverted, steered and acting outside, loses nothing",
  async () => {
    expect(await inflict({ seed: 1, faults: 7 })).toMatchObject({ faults: 7, problems: [], overlooked: [] });
  },
  timeLimit(7),
);
