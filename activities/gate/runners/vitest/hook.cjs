// Gives Vitest its own flags for a JSON report, unless the command has given that report a file itself.
module.exports = ({ claim, folder }) => {
  const session = /[\\/]vitest(\.m?js)?$/.test(process.argv[1]) ? claim("Vitest") : undefined;
  const { argv } = process;
  const has = (flag) => argv.some((argument) => flag.test(argument));
  if (!session || has(/^--outputFile(\.json)?(=|$)/)) return;
  const bail = argv.findIndex((argument) => /^--bail(=|$)/.test(argument));
  if (bail >= 0) argv.splice(bail, argv[bail] === "--bail" ? 2 : 1);
  const flags = [
    ...(has(/^--reporter/) ? [] : ["--reporter=default"]),
    "--reporter=json",
    `--outputFile.json=${folder}/vitest-${process.pid}.json`,
    "--bail=0",
    ...(session.only && !has(/^--passWithNoTests/) ? ["--passWithNoTests=true"] : []),
    ...(session.only ?? []),
  ];
  const end = argv.indexOf("--");
  argv.splice(end < 0 ? argv.length : end, 0, ...flags);
};
