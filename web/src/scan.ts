/** The CT view: the slices with their controls, and a seed that a click moves. */

import {
  type Answer,
  ask,
  type Case,
  caseAddress,
  type Evidence,
  type Point,
  type ScanExtent,
  type Seed,
} from "./api.ts";
import { type Child, fill, h, onKeys, reload, select } from "./dom.ts";
import { caseLink } from "./frame.ts";
import { heatLegend, PLANES, type Plane } from "./section.ts";
import { Slices } from "./slices.ts";
import { capital, sentence } from "./words.ts";

/** Each one's width and level, in Hounsfield units. */
const WINDOWS: Record<string, Point> = { Lung: [1500, -600], "Soft tissue": [400, 40], Bone: [1800, 400] };
const NEXT_PLANE = { axial: "coronal", coronal: "sagittal", sagittal: "axial" } as const;

/** Kept from case to case. */
const look = { width: 1500, level: -600, opacity: 0.6, hasHeat: true };

function controls(slices: Slices, heatControls: HTMLElement, signal: AbortSignal): HTMLElement {
  const change = (changed: Partial<typeof look>): void => {
    Object.assign(look, changed);
    look.width = Math.max(1, look.width);
    for (const name of ["width", "level"] as const) {
      if (document.activeElement !== numbers[name]) numbers[name].value = String(Math.round(look[name]));
    }
    preset.value = Object.keys(WINDOWS).find((name) => `${WINDOWS[name]}` === `${[look.width, look.level]}`) ?? "";
    [heat.checked, opacity.value] = [look.hasHeat, String(look.opacity)];
    slices.draw();
  };
  const useWindow = (name: string): void => {
    const [width, level] = WINDOWS[name] ?? [look.width, look.level];

    change({ width, level });
  };
  const usePlane = (plane: string): void => {
    planes.value = plane;
    slices.turnTo(plane as Plane);
  };
  const pairs = (names: object): [string, string][] => Object.keys(names).map((name) => [name, capital(name)]);
  const planes = select("Plane", pairs(PLANES), slices.plane, usePlane);
  const preset = select("Window", [...pairs(WINDOWS), ["", "Custom"]], "", useWindow);
  const number = (name: "width" | "level"): HTMLInputElement =>
    h("input", {
      type: "number",
      oninput: () => numbers[name].value && change({ [name]: numbers[name].valueAsNumber }),
    });
  const numbers = { width: number("width"), level: number("level") };
  const heat = h("input", { type: "checkbox", onchange: () => change({ hasHeat: heat.checked }) });
  const oninput = (): void => change({ opacity: opacity.valueAsNumber });
  const opacity = h("input", { type: "range", ariaLabel: "Opacity", min: "0", max: "1", step: "0.05", oninput });
  fill(heatControls, h("label", "", heat, "Grad-CAM"), opacity);
  slices.onDrag = (window) => {
    for (const field of Object.values(numbers)) field.blur();
    change(window);
  };
  onKeys(signal, {
    ...Object.fromEntries(Object.keys(WINDOWS).map((name, at) => [at + 1, () => useWindow(name)])),
    l: () => usePlane(NEXT_PLANE[slices.plane]),
    m: () => change({ hasHeat: !look.hasHeat }),
    s: () => slices.goToSeed(),
  });
  change({});
  const fields = [h("label", "", "Width", numbers.width), h("label", "", "Level", numbers.level)];
  return h("div", "controls", planes, preset, ...fields, h("span", "gap"), heatControls);
}

/** Fills `place` with the scan. `panel` is shown the answer at each new seed, or null when the recorded one is to stand. */
export async function showScan(
  place: HTMLElement,
  shown: Case,
  scan: ScanExtent,
  signal: AbortSignal,
  panel: { show(answer: Answer | null): void; markStale(): void },
): Promise<Evidence> {
  const address = caseAddress(shown.key);
  const slices = new Slices(address, scan, look, signal);
  const [heatControls, legend, actions] = [h("span", "group"), h("div", "legend"), h("div", "seed")];
  let recorded: Seed | null = scan.seed && { point: scan.seed, side_mm: 0, grad_cam: [] };
  let asking = new AbortController();

  const takesSeed = !shown.hidden && (shown.job !== "unread" || shown.has_model);
  const warning = (cause: string): Child => h("span", "warning", cause);
  const working = (text: string): Child => h("span", "note working", text);

  function use(seed: Seed | null, message: Child, canSave = false): void {
    slices.seed = seed;
    slices.draw();
    const hu = seed?.hu === undefined ? "" : `, ${Math.round(seed.hu)} HU`;
    const text = seed && `Seed at ${seed.point.map((mm) => mm.toFixed(1)).join(", ")} mm (LPS)${hu}. `;
    const back = (): void => {
      asking.abort();
      panel.show(null);
      use(recorded, null);
      slices.goToSeed();
    };
    fill(
      actions,
      h("span", "gap", text, message || (takesSeed && h("span", "note", "Click the lesion to place the seed."))),
      recorded && seed !== recorded && h("button", { onclick: back }, "Back to the recorded seed"),
      canSave && h("button", { onclick: save }, "Save as a diagnosis"),
    );
    fill(legend, ...(seed ? heatLegend(seed) : []));
    heatControls.classList.toggle("absent", !seed?.grad_cam.length);
  }

  async function save(): Promise<void> {
    use(slices.seed, working("Saving…"));
    const saved = await ask<{ key: string }>(`${address}/diagnosis`, null, { seed: slices.seed?.point }).catch(
      sentence,
    );
    if (signal.aborted) return;
    if (typeof saved === "string") use(slices.seed, warning(saved), true);
    // A scan's first diagnosis takes over its key.
    else if (saved.key === shown.key) reload();
    else location.hash = caseLink(saved.key);
  }

  slices.onClick = async (point) => {
    if (!takesSeed) return;
    panel.markStale();
    asking.abort();
    asking = new AbortController();
    const current = AbortSignal.any([signal, asking.signal]);
    use({ point, side_mm: slices.seed?.side_mm ?? 0, grad_cam: [] }, working("Reading…"));
    const answer = await ask<Answer>(`${address}/answer`, current, { seed: point }).catch(sentence);
    if (current.aborted) return;
    panel.show(typeof answer === "string" ? null : answer);
    if (typeof answer === "string") use(recorded, warning(answer));
    else
      use(
        answer.seed ?? null,
        null,
        answer.status !== "inadequate" && (shown.job === "diagnosis" || shown.job === "unread"),
      );
  };
  fill(place, controls(slices, heatControls, signal), ...slices.elements, legend, actions);
  use(recorded, working("Working out the evidence…"));
  slices.goToSeed();
  const evidence = await ask<Evidence>(`${address}/evidence`, signal);
  const isUnmoved = slices.seed === recorded;
  recorded = evidence.seed ?? recorded;
  if (isUnmoved) use(recorded, null);
  return evidence;
}
