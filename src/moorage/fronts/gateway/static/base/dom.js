// Building elements. Text only ever becomes text nodes.

/** `h("p.note", {title: "x", onclick}, "text", child)`. The attributes may be left out; false and null children are. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  return append(element, rest);
}

function append(element, children) {
  for (const child of children.flat(3)) if (child || child === 0) element.append(child);
  return element;
}

export function fill(element, ...children) {
  element.replaceChildren();
  return append(element, children);
}

/** Gives `parent` these children and moves as few as it can, since a move loses focus, selection and scrolling. */
export function arrange(parent, children) {
  const wanted = new Set(children);
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  let next = parent.firstElementChild;
  for (const child of children) {
    if (child === next) next = next.nextElementSibling;
    else parent.insertBefore(child, next);
  }
}

/** Returns a function that shows a list in `parent`, and builds again only the items that have changed. */
export function listIn(parent, build) {
  let built = new Map();
  return (items) => {
    const earlier = built;
    const focused = parent.contains(document.activeElement) && document.activeElement.getAttribute("href");
    built = new Map();
    for (const item of items) {
      const key = JSON.stringify(item);
      built.set(key, earlier.get(key) ?? build(item));
    }
    arrange(parent, [...built.values()]);
    if (focused) parent.querySelector(`[href="${CSS.escape(focused)}"]`)?.focus({ preventScroll: true });
  };
}

export const byId = (id) => document.getElementById(id);
export const button = (label, onclick, style = "") => h(`button${style}`, { type: "button", onclick }, label);
export const backLink = () => h("a.back.button.quiet", { href: "#/", "aria-label": "All threads" }, "‹");
export const threadHref = (id) => `#/thread/${encodeURIComponent(id)}`;

export function speak(text) {
  byId("spoken").textContent = text;
}

/** A link that leaves the page, or null for any address that is not http, https or mailto. */
export function outsideLink(address, ...children) {
  let url;
  try {
    url = new URL(address);
  } catch {
    return null;
  }
  if (!["http:", "https:", "mailto:"].includes(url.protocol)) return null;
  return h("a", { href: url.href, title: url.href, target: "_blank", rel: "noopener noreferrer" }, ...children);
}

export function copyButton(text) {
  const copy = button(
    "Copy",
    async () => {
      copy.textContent = await navigator.clipboard.writeText(text).then(
        () => "Copied",
        () => "Not allowed",
      );
      setTimeout(() => (copy.textContent = "Copy"), 1500);
    },
    ".quiet.copy",
  );
  return copy;
}
