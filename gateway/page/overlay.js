// The entry point of the overlay: captions on a transparent page, for a streaming program.

import "./captions.js";

const FORWARDED_PARAMETERS = ["meeting", "token", "language", "bilingual"];

const parameters = new URLSearchParams(`${location.search}&${location.hash.slice(1)}`);
const captions = document.querySelector("surtitle-captions");

for (const name of FORWARDED_PARAMETERS) {
  const value = parameters.get(name);
  if (value) {
    captions.setAttribute(name, value);
  }
}
