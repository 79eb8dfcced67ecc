const runCircus = require("jest-circus/runner").default;

// Once any test has ended, Jest refuses `import()` until the next one starts, even to concurrent tests that are still
// running. The SDK loads its parts on demand, so they would fail at random.
module.exports = (globalConfig, config, environment, runtime, ...rest) => {
  runtime.leaveTestCode = () => {};
  return runCircus(globalConfig, config, environment, runtime, ...rest);
};
