/** Marker values that can be edited, to see what the answer would then be. */

import { type Answer, ask, type Case, caseAddress, type Marker } from "./api.ts";
import { fill, h, section, select } from "./dom.ts";
import { sentence } from "./words.ts";

/** How long an answer may take before the page says why. */
const SLOW_MS = 600;

const recorded = ({ value }: Marker): string =>
  typeof value === "number" ? String(Number(value.toPrecision(6))) : (value ?? "");

/** "2.0" and "2,0" are still the recorded 2. */
const isRecorded = (marker: Marker, typed: string): boolean =>
  typed.trim() === recorded(marker) ||
  (typeof marker.value === "number" &&
    /^\s*\d+(\.\d*|,\d{0,2})?\s*$/.test(typed) &&
    Number(typed.replace(",", ".")) === Number(recorded(marker)));

/** `show` gets each new answer, or null when the recorded one is to stand. */
export function markers(
  shown: Case,
  signal: AbortSignal,
  show: (answer: Answer | null, refusal?: string) => void,
): HTMLElement {
  const address = `${caseAddress(shown.key)}/answer`;
  const message = h("p", { className: "note", role: "status" });
  let asking = new AbortController();

  async function update(): Promise<void> {
    asking.abort();
    asking = new AbortController();
    const current = AbortSignal.any([signal, asking.signal]);
    const edited = fields.filter(({ marker, field }) => !isRecorded(marker, field.value));
    for (const one of fields) one.field.classList.toggle("edited", edited.includes(one));
    reset.hidden = edited.length === 0;
    fill(message);
    if (edited.length === 0) return show(null);
    const slow = setTimeout(() => current.aborted || fill(message, "Reading the slide’s features…"), SLOW_MS);
    const markers = Object.fromEntries(edited.map(({ marker, field }) => [marker.name, field.value]));
    const answer = await ask<Answer>(address, current, { markers }).catch(sentence);
    clearTimeout(slow);
    if (current.aborted) return;
    fill(message, typeof answer === "string" && h("span", "warning", answer));
    if (typeof answer === "string") show(null, "This is the recorded answer. The edited markers were not used.");
    else show(answer);
    // The answer above has changed its height.
    for (const element of [message, document.activeElement]) element?.scrollIntoView({ block: "nearest" });
  }

  const fields = shown.markers.map((marker) => {
    const options = ["", ...marker.categories].map((value): [string, string] => [value, value || "missing"]);
    const field = marker.categories.length
      ? select(marker.name, options, recorded(marker), update)
      : h("input", {
          type: "text",
          inputMode: "decimal",
          ariaLabel: marker.name,
          placeholder: "missing",
          oninput: update,
        });
    field.disabled = shown.hidden;
    field.value = recorded(marker);
    return { marker, field };
  });
  const restore = (): void => {
    for (const { marker, field } of fields) field.value = recorded(marker);
    update();
  };
  const reset = h("button", { hidden: true, onclick: restore }, "Back to the recorded values");
  const rows = fields.map(({ marker, field }) =>
    h("label", "", h("span", "", marker.name, h("small", "", marker.unit)), field),
  );
  return section("Markers", h("div", "markers", ...rows), message, reset);
}
