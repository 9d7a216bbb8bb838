// Finding the threads above and below a thread.

import { gateway } from "../connection/gateway.js";

const MOST = 500;

/** The oldest first, each with its `depth`, and followed by its own. */
export async function descendants(parent_id, depth = 0) {
  const { sessions } = await gateway.call("session.list", { parent_id, limit: MOST });
  sessions.sort((one, other) => one.session_id.localeCompare(other.session_id));
  const below = await Promise.all(sessions.map(({ session_id }) => descendants(session_id, depth + 1)));
  return sessions.flatMap((info, index) => [{ ...info, depth }, ...below[index]]);
}

/** All the sub-agents of the tree that a thread is in. */
export async function relatives(session_id) {
  const { parent_id } = await gateway.call("session.info", { session_id });
  return parent_id ? relatives(parent_id) : descendants(session_id);
}
