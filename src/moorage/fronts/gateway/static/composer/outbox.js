// Input that the daemon has not confirmed. It is sent again under the same id, so it is neither lost nor run twice.

import { keep, recall } from "../base/kept.js";
import { Disconnected, gateway } from "../connection/gateway.js";
import { attachments, forgetImages } from "./attachments.js";

export const unsent = (sessionId) => recall(`outbox ${sessionId}`) ?? [];

/** `input` is what a composer reads. */
export function post(sessionId, input) {
  keep(`outbox ${sessionId}`, [...unsent(sessionId), { input_id: crypto.randomUUID(), ...input }]);
}

/** Whether it was still there. */
export function remove(sessionId, input) {
  const before = unsent(sessionId);
  const rest = before.filter((each) => each.input_id !== input.input_id);
  keep(`outbox ${sessionId}`, rest.length ? rest : null);
  return rest.length < before.length;
}

/** Needs a subscription. `onRefused` gets the input and the error. */
export async function flush(sessionId, onRefused) {
  for (let input; (input = unsent(sessionId)[0]);) {
    try {
      const { input_id, text, image_ids } = input;
      const images = await attachments(image_ids);
      await gateway.call("prompt.submit", { session_id: sessionId, input_id, text, attachments: images });
      if (remove(sessionId, input)) forgetImages(image_ids);
    } catch (error) {
      if (error instanceof Disconnected) return;
      if (remove(sessionId, input)) onRefused(input, error);
    }
  }
}
