// Who is logged in, and what their tags allow.

import { send, session } from "./api.js";

const RETRY_MS = 2000;

export { session };

export async function resumeSession() {
  try {
    const user = await send("GET", ["session"]);
    session.set(user.name === null ? {} : { user });
  } catch {
    setTimeout(resumeSession, RETRY_MS);
  }
}

export async function logIn(username, password) {
  session.set({ user: await send("POST", ["session"], { username, password }) });
}

export async function logOut() {
  await send("DELETE", ["session"]);
  session.set({});
}

/** An administrator has every tag. */
export function hasTag(tag) {
  const tags = session.value.user?.tags ?? [];
  return tags.includes(tag) || tags.includes("administrator");
}
