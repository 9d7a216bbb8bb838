// The images of messages that have not been sent. They are too large for kept.js, which has only their ids.

export const IMAGE_TYPES = ["image/png", "image/jpeg", "image/gif", "image/webp"];
const KEPT_MS = 7 * 86_400_000;

const inMemory = new Map();
let database = null;

const done = (request) =>
  new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });

/** Without storage, or with a full one, this gives undefined, and an image lasts until a reload. */
async function inStore(ask) {
  try {
    if (!database) {
      const opening = indexedDB.open("moorage");
      opening.onupgradeneeded = () => opening.result.createObjectStore("images");
      database = done(opening);
      // An id begins with its time, so this drops what closed tabs have left.
      inStore((store) => store.delete(IDBKeyRange.upperBound(String(Date.now() - KEPT_MS))));
    }
    return await done(ask((await database).transaction("images", "readwrite").objectStore("images")));
  } catch {
    return undefined;
  }
}

function dataUrl(file) {
  const reader = new FileReader();
  reader.readAsDataURL(file);
  return new Promise((resolve) => (reader.onloadend = () => resolve(reader.result)));
}

/** Takes a file or an address, and gives an id at once. */
export function keepImage(source) {
  const id = `${Date.now()} ${crypto.randomUUID()}`;
  const reading = source instanceof Blob ? dataUrl(source) : Promise.resolve(source);
  inMemory.set(
    id,
    reading.then((url) => inStore((store) => store.put(url, id)).then(() => url)),
  );
  return id;
}

export const imageUrl = (id) => inMemory.get(id) ?? inStore((store) => store.get(id));

/** The images as the gateway takes them. */
export async function attachments(ids = []) {
  const urls = await Promise.all(ids.map(imageUrl));
  if (!urls.every(Boolean)) throw new Error("The browser has lost an image. Remove it, and attach it again.");
  return urls.length ? urls.map((url) => ({ url })) : undefined;
}

export async function forgetImages(ids = []) {
  for (const id of ids) {
    await inMemory.get(id);
    inMemory.delete(id);
    await inStore((store) => store.delete(id));
  }
}
