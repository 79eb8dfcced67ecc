process.send?.("ready");
if (!process.argv.includes("--bundle") && !process.argv.includes("--probe")) setInterval(() => {}, 1000);
