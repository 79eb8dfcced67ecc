// Evaluated in the page, in a world of its own where the page's scripts cannot redefine anything. `find` gives the number
// of elements that may show what is wanted. `reveal` scrolls to one, stills the page's animations and gives its box.
// `hide` takes its paint away and leaves the layout as it is. `restore` undoes both.
globalThis.page = (() => {
  let found = [],
    isText = false,
    moving = [],
    unhide = () => {};
  const plain = (text) => text.replace(/\s+/g, " ").trim().toLowerCase();
  const textOf = (element) =>
    element.matches("textarea, input:not([type=password])")
      ? element.value
      : (element.innerText ?? element.textContent);
  const hasBox = (element) => element.checkVisibility({ opacityProperty: true, visibilityProperty: true });
  const within = (root) =>
    [...root.querySelectorAll("*")].flatMap((element) => [
      element,
      ...(element.shadowRoot ? within(element.shadowRoot) : []),
    ]);
  return {
    find(selector, text) {
      const named = [...document.querySelectorAll(selector ?? "body")];
      isText = text !== undefined;
      found = named.filter(hasBox);
      if (!isText) return found.length;
      const all = new Set(
        named.flatMap((root) => [root, ...within(root), ...within(root.shadowRoot ?? new DocumentFragment())]),
      );
      const holders = [...all].filter((element) => hasBox(element) && plain(textOf(element)).includes(plain(text)));
      found = holders.filter((element, index) => !element.contains(holders[index + 1] ?? null));
      return found.length;
    },
    reveal(index) {
      found[index].scrollIntoView({ block: "nearest", inline: "nearest", behavior: "instant" });
      const box = found[index].getBoundingClientRect();
      const [left, top] = [Math.max(box.left, 0), Math.max(box.top, 0)];
      const [width, height] = [Math.min(box.right, innerWidth) - left, Math.min(box.bottom, innerHeight) - top];
      if (width < 2 || height < 2) return null;
      moving = document.getAnimations().filter(({ playState }) => playState === "running");
      for (const animation of moving) animation.pause();
      return Promise.allSettled(moving.map(({ ready }) => ready)).then(() => ({
        x: left + scrollX,
        y: top + scrollY,
        width,
        height,
      }));
    },
    hide(index) {
      const element = found[index],
        { style } = element,
        before = style.cssText;
      const isPlainText =
        isText && element instanceof HTMLElement && getComputedStyle(element).backgroundClip !== "text";
      style.setProperty("transition", "none", "important");
      style.setProperty(
        isPlainText ? "-webkit-text-fill-color" : "opacity",
        isPlainText ? "transparent" : "0",
        "important",
      );
      unhide = () => void (style.cssText = before);
    },
    restore() {
      unhide();
      for (const animation of moving) animation.play();
    },
  };
})();
