// The login page. The address stays as it is, so a link leads on to its view.

import { useLayoutEffect, useRef } from "preact/hooks";
import { html } from "../lib/html.js";
import { logIn } from "../lib/session.js";
import { useSubmit } from "../parts/dialog.js";
import { Field } from "../parts/fields.js";

export function Login({ ended }) {
  const form = useRef();
  const { submit, busy, problem } = useSubmit(({ username, password }) =>
    logIn(username, password),
  );
  useLayoutEffect(() => {
    document.title = "Log in · Leveret";
    form.current.elements.username.focus();
  }, []);
  return html`<main class="login">
    <form class="card" method="post" ref=${form} onSubmit=${submit}>
      <h1 class="brand"><img src="static/icon.svg" alt="" />Leveret</h1>
      ${ended && html`<p role="status">Your login has ended. Log in again to carry on.</p>`}
      <${Field} label="User name" name="username" autocomplete="username" required />
      <${Field} label="Password" name="password" type="password" autocomplete="current-password" required />
      ${problem}
      <button class="primary" disabled=${busy}>Log in</button>
    </form>
  </main>`;
}
