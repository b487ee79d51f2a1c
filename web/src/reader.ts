/** A reader's verdict on a case: their agreement, their correction, or their blind reading. */

import { ask, type Case, caseAddress, readerName, rememberReader, type Verdict } from "./api.ts";
import { fill, h, onKeys, reload, select } from "./dom.ts";
import { isDeclined, plainName, sentence } from "./words.ts";

/** `changed` is called when the name is complete, since a part of it may be another reader's. */
export function nameField(changed: () => void): HTMLInputElement {
  const field = h("input", { type: "text", ariaLabel: "Your name", placeholder: "Your name", maxLength: 60 });
  field.value = readerName();
  field.onchange = () => {
    rememberReader(field.value);
    changed();
  };
  return field;
}

export function reader(shown: Case, signal: AbortSignal, isEdited: () => boolean): HTMLElement {
  let verdicts = shown.readers;
  // Without a call there is nothing to agree with, except in a table that has only predictions.
  const agreed = isDeclined(shown) ? null : shown.status ? shown.call : shown.prediction;
  const message = h("p", { className: "note", role: "status" });
  const given = h("ul", "verdicts");
  const name = nameField(draw);
  const warn = (text: string): void => fill(message, h("span", "warning", text));

  async function record(label: string | null): Promise<void> {
    if (!plainName(name.value)) {
      warn("Type your name first.");
      return name.focus();
    }
    rememberReader(name.value);
    fill(message, "Saving…");
    save.disabled = true;
    try {
      // Not tied to the view, so that moving on at once loses nothing.
      const body = { reader: name.value, label, content: shown.content, saw_answer: !shown.hidden };
      verdicts = (await ask<{ readers: Verdict[] }>(`${caseAddress(shown.key)}/verdict`, null, body)).readers;
      fill(message, label ? "Saved." : "Taken back.");
      if (shown.hidden && !signal.aborted) reload();
    } catch (error) {
      warn(`Not saved: ${sentence(error)}`);
      if (signal.aborted) alert(`Your verdict on ${shown.case} was not saved: ${sentence(error)}`);
    }
    draw();
  }

  const assent = (): void => {
    if (isEdited()) warn("Go back to the recorded answer to agree with it.");
    else record(agreed);
  };
  const agree = h("button", { title: "Key: A", onclick: assent }, `Agree: ${agreed}`);
  const others = shown.labels.filter((label) => label !== agreed).map((label): [string, string] => [label, label]);
  const choices = select("Correct to", [["", agreed ? "Correct to…" : "I call it…"], ...others], "", (label) => {
    save.disabled = !label;
    fill(message, label && h("span", "warning", `Press Save to record ${label}.`));
  });
  const save = h("button", { onclick: () => record(choices.value) }, "Save");

  function draw(): void {
    const mine = verdicts.find((verdict) => plainName(verdict.reader) === plainName(name.value));
    agree.ariaPressed = String(mine?.label === agreed);
    const saved = mine && mine.label !== agreed ? mine.label : "";
    if (mine || save.disabled) choices.value = saved;
    save.disabled = choices.value === saved;
    const item = (verdict: Verdict): HTMLElement =>
      h(
        "li",
        "",
        h("span", "", `${verdict.reader}: `, h("b", "", verdict.label)),
        verdict.blind && h("span", "tag", "blind"),
        verdict.agrees === true && h("span", "tag", "agrees"),
        verdict.agrees === false && h("span", "tag wrong", "differs"),
        verdict === mine &&
          !verdict.blind &&
          h("button", { className: "quiet", onclick: () => record(null) }, "Take back"),
      );
    fill(given, ...verdicts.map(item));
  }
  draw();
  if (agreed) onKeys(signal, { a: assent });
  return h(
    "section",
    "reader",
    h("div", "", h("h2", "", "Your verdict"), name),
    h("div", "choices", agreed && agree, choices, save),
    given,
    message,
  );
}
