// A box for text that grows at its end.

/** The box stays at its end if it was there, and is hidden while it is empty. The same text keeps its selection. */
export function showOutput(box, text, follows = true) {
  box.hidden = !text;
  if (text === box.textContent) return;
  const wasAtEnd = box.scrollHeight - box.scrollTop - box.clientHeight < 24;
  box.textContent = text;
  if (wasAtEnd && follows) box.scrollTop = box.scrollHeight;
}
