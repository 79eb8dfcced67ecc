// Node 21 and later have this global. Without it, pg loads all of `fetch` to learn where it runs, which is a tenth of a
// short command's time.
if (!("navigator" in globalThis)) Object.assign(globalThis, { navigator: { userAgent: "Node.js/20" } });
