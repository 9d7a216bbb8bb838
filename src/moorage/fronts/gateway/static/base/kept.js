// What outlives a reload of this tab. Without storage, or with a full one, it still outlives a reconnect.

const inMemory = new Map();

export function recall(key) {
  try {
    return inMemory.has(key) ? inMemory.get(key) : JSON.parse(sessionStorage.getItem(key));
  } catch {
    return null;
  }
}

/** Null forgets. */
export function keep(key, value) {
  inMemory.set(key, value);
  try {
    sessionStorage.removeItem(key);
    if (value !== null) sessionStorage.setItem(key, JSON.stringify(value));
  } catch {
    // It is in memory.
  }
}
