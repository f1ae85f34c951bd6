// Light or dark: the system's choice, until the reader makes their own.

import { Store } from "./store.js";

const KEY = "leveret-theme";
const prefersDark = matchMedia("(prefers-color-scheme: dark)");

const wanted = () => localStorage.getItem(KEY) ?? (prefersDark.matches ? "dark" : "light");

export const theme = new Store();

function apply() {
  document.documentElement.dataset.theme = wanted();
  theme.set(wanted());
}

export function switchTheme() {
  localStorage.setItem(KEY, theme.value === "dark" ? "light" : "dark");
  apply();
}

prefersDark.addEventListener("change", apply);
apply();
