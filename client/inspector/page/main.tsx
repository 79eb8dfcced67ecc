/*! The bundle includes Preact: Copyright (c) 2015-present Jason Miller, under the MIT licence. */
import { render } from "preact";
import { useState } from "preact/hooks";
import { Dialog, Empty, Message } from "./components/parts.tsx";
import { RunList } from "./run-list.tsx";
import { RunView } from "./run-view.tsx";
import { SHORTCUTS, useKeys } from "./state/keys.ts";
import { isOnline, useLiveUpdates } from "./state/live.ts";
import { address, followLink, go, routeOf } from "./state/route.ts";
import { enter, isLocked } from "./state/session.ts";
import { useSignal } from "./state/signal.ts";

const THEME_KEY = "drover-theme";

function App() {
  return useSignal(isLocked) ? <Locked /> : <Inspector />;
}

function Locked() {
  return (
    <Empty title="This browser has not been let in yet">
      <p>The inspector shows your runs' files and can approve their actions, so it needs your stack's token.</p>
      <pre class="block">drover ui</pre>
      <p>
        <Message text="Run that, or open the link that `drover status` prints, in this browser. This page then goes on by itself. Each start of the stack has a new token." />
      </p>
    </Empty>
  );
}

function Inspector() {
  const route = routeOf(useSignal(address));
  const isUp = useSignal(isOnline);
  const [isHelping, setHelping] = useState(false);
  useLiveUpdates();
  useKeys({ "?": () => setHelping(true), t: switchTheme, u: () => go("/") });
  return (
    <>
      <nav class="top" aria-label="Inspector">
        <a class="brand toolbar" href="/">
          <img src="/assets/icon.svg" alt="" /> Drover
        </a>
        <a href="/">Runs</a>
        {typeof route === "object" && <span class="crumb mono summary">{route.run}</span>}
        <span class={`status push ${isUp ? "good" : "bad"}`} role="status">
          <Message text={isUp ? "live" : "The stack has stopped or restarted. Run `drover ui`."} />
        </span>
        <button class="plain" onClick={switchTheme}>
          Theme
        </button>
        <button class="plain" onClick={() => setHelping(true)}>
          Keys <kbd>?</kbd>
        </button>
      </nav>
      {route === "runs" ? (
        <RunList />
      ) : route === "unknown" ? (
        <Empty title="There is no such page">
          <a href="/">See all runs</a>
        </Empty>
      ) : (
        <RunView route={route} />
      )}
      {isHelping && <Help onClose={() => setHelping(false)} />}
    </>
  );
}

function Help({ onClose }: { onClose: () => void }) {
  return (
    <Dialog title="Keys" onClose={onClose}>
      <dl class="shortcuts">
        {SHORTCUTS.map(([keys, meaning]) => (
          <>
            <dt>
              {keys.split(" ").map((key) => (
                <kbd>{key}</kbd>
              ))}
            </dt>
            <dd>{meaning}</dd>
          </>
        ))}
      </dl>
      <form method="dialog" class="buttons">
        <button>Close</button>
      </form>
    </Dialog>
  );
}

/** A choice that is the system's own is not kept, so the page then follows the system again. */
function switchTheme(): void {
  if (localStorage.getItem(THEME_KEY)) localStorage.removeItem(THEME_KEY);
  else localStorage.setItem(THEME_KEY, matchMedia("(prefers-color-scheme: dark)").matches ? "light" : "dark");
  applyTheme();
}

function applyTheme(): void {
  document.documentElement.style.colorScheme = localStorage.getItem(THEME_KEY) ?? "";
}

applyTheme();
document.addEventListener("click", followLink);
await enter();
render(<App />, document.body);
