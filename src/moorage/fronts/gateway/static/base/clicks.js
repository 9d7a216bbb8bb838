// Keeps the second click of a pair from acting on whatever the first has brought under the pointer.

/** For how long a click may have been meant for what was there before. */
const UNARMED_MS = 400;
const NEAR_PX = 8;
const CONTROLS = "button, a, summary, label, input[type=checkbox]";

const timers = new WeakMap();
let last = null;

/** Disables a button or a fieldset for a moment, since what it acts on has just changed. */
export function unarm(control) {
  control.disabled = true;
  clearTimeout(timers.get(control));
  timers.set(
    control,
    setTimeout(() => (control.disabled = false), UNARMED_MS),
  );
}

function isSecond({ target, detail, timeStamp, clientX, clientY }) {
  const control = target.closest?.(CONTROLS);
  if (!control || !last || !detail) return false;
  const isSame = control === last.control || last.control.contains(control);
  if (isSame && !control.matches("button")) return false; // it only undoes or repeats the first
  if (detail > 1) return true;
  // A touch screen may not count taps.
  const isNear = Math.hypot(clientX - last.clientX, clientY - last.clientY) < NEAR_PX;
  return isNear && timeStamp - last.timeStamp < UNARMED_MS && !(isSame && control.textContent === last.label);
}

function drop(event) {
  event.preventDefault();
  event.stopImmediatePropagation();
}

function onClick(event) {
  if (isSecond(event)) return drop(event);
  const { target, detail, timeStamp, clientX, clientY } = event;
  const control = target.closest?.(CONTROLS);
  last = control && detail ? { control, label: control.textContent, timeStamp, clientX, clientY } : null;
}

function onKey(event) {
  const presses = ["Enter", " "].includes(event.key) && event.target.matches?.("button");
  const stops = event.key === "." && (event.ctrlKey || event.metaKey);
  if (event.repeat && (presses || stops)) drop(event);
  last = null;
}

addEventListener("mousedown", (event) => isSecond(event) && drop(event), true); // which would move the focus
addEventListener("click", onClick, true);
addEventListener("keydown", onKey, true);
