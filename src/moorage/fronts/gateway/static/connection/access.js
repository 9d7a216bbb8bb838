// The page's token. daemon/http/page.py has the other half.

import { keep, recall } from "../base/kept.js";

const PATIENCE_MS = 10_000;
const bytes = (text) => new TextEncoder().encode(text);
const hex = (buffer) => [...new Uint8Array(buffer)].map((byte) => byte.toString(16).padStart(2, "0")).join("");
const digest = async (text) => hex(await crypto.subtle.digest("SHA-256", bytes(text)));

let token = recall("token");

/** On the address of `daemon run --listen` there are no links. The user gives its token, which every node knows. */
export const isRemote = "remote" in document.body.dataset;

/** Only a new link helps, or another token. */
export class LockedOut extends Error {}

function whyForgotten() {
  const keys = recall("unkept");
  if (!keys) return "The daemon no longer knows this tab.";
  return `This tab's link ended with its daemon, since it set ${keys}, which may be secret and is not stored.`;
}

// The directory is kept from the first link on.
const whyNoToken = () =>
  recall("cwd") === null
    ? "This tab has no link to the daemon."
    : "This tab was reloaded while the daemon was away, so it has given up its link. It still has your drafts.";

function post(path, body, more = {}) {
  const headers = { "Content-Type": "application/json", ...more };
  const signal = AbortSignal.timeout(PATIENCE_MS);
  return fetch(path, { method: "POST", headers, body: JSON.stringify(body), credentials: "omit", signal });
}

/** Spends the code in the address, if there is one. Returns whether this tab now has a token that it had not. */
export async function spendCode() {
  const code = /^#code=([\w-]+)/.exec(location.hash)?.[1];
  if (!code || isRemote) return false;
  history.replaceState(null, "", "/#/");
  const response = await post("/page/token", { code }).catch(() => null);
  if (!response?.ok) {
    if (token) return false;
    throw new LockedOut(response ? "This link has been used, or has expired." : "The daemon of this link has stopped.");
  }
  const granted = await response.json();
  token = granted.token;
  keep("cwd", granted.cwd);
  keep("unkept", granted.unkept);
  return true;
}

/** In base64url, since the name of a WebSocket's protocol takes few signs. */
export function useToken(typed) {
  const encoded = btoa(String.fromCharCode(...bytes(typed.trim())));
  token = encoded.replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
}

/** A WebSocket that is refused does not say why, so this asks first. The certificate vouches for the server. */
async function checkedToken() {
  if (!isSecureContext) throw new LockedOut("This page needs https.");
  if (!token) throw new LockedOut("This daemon needs its token.");
  const response = await post("/page/check", {}, { "Moorage-Token": token });
  if (response.status === 401) throw new LockedOut("That token is wrong, or has expired.");
  if (response.status === 403) throw new LockedOut(await response.text());
  if (!response.ok) throw new Error("The daemon is not ready.");
  keep("token", token);
  return token;
}

/** The token, once the server has shown that it knows it. Anybody can take the port of a daemon that has stopped. */
export async function tokenForProvenDaemon() {
  if (isRemote) return checkedToken();
  if (!token) throw new LockedOut(whyNoToken());
  const secret = await digest(token);
  const nonce = crypto.randomUUID();
  const response = await post("/page/proof", { id: await digest(secret), nonce });
  if (response.status === 401) throw new LockedOut(whyForgotten());
  const key = await crypto.subtle.importKey("raw", bytes(secret), { name: "HMAC", hash: "SHA-256" }, false, ["sign"]);
  const expected = hex(await crypto.subtle.sign("HMAC", key, bytes(`${location.port} ${nonce}`)));
  if ((await response.json()).proof !== expected) throw new Error("The server is not the daemon.");
  keep("token", token);
  return token;
}

/** While the daemon is away, a reload could load somebody else's page, which would read this tab's storage. */
export function hideToken() {
  keep("token", null);
}
