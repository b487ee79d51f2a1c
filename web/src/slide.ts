/** The evidence on a slide: layers with their controls and legends, and the strip of telling tiles. */

import {
  ask,
  type Case,
  caseAddress,
  type Evidence,
  type Layer,
  type Outline,
  type Point,
  type SlideSize,
  type Telling,
  type TileMap,
} from "./api.ts";
import { type Child, fill, h, onKeys, select } from "./dom.ts";
import { css, drawOutlines, drawPins, Shading } from "./overlay.ts";
import { Stage } from "./stage.ts";
import { capital, count, sentence } from "./words.ts";

const OUTLINE_COLOURS = ["#7dff9b", "#ffe14d", "#6fd3ff", "#ff9bd2", "#ffffff"];
const FINDING = "Finding the dropped tiles…";
const ATTENTION_NOTE = "Ranked within this case, and not a map of tumour: even a benign case has a highest decile.";

/** Kept from case to case. Classes are more opaque, or the tissue would turn their colours from the legend's. */
const opacities = { light: 0.4, classes: 0.8 };
const settings = { isShaded: true, hasOutlines: true };

const outlineName = ({ annotator, name }: Outline): string => [annotator, name ?? "unnamed"].filter(Boolean).join(": ");
const swatch = (shape: "area" | "line", colour: string, ...text: Child[]): HTMLElement =>
  h("span", "swatch", h("i", { className: shape, style: `background:${colour}` }), ...text);

const isRanked = ({ kind }: Layer): boolean => kind === "attention" || kind === "estimates";

function legend({ layer, groups }: Shading): Child[] {
  if (isRanked(layer)) {
    const isAttention = layer.kind === "attention";
    const steps = layer.legend.map(({ colour }) => h("i", { style: `background:${css(colour)}` }));
    return [
      h(
        "span",
        "swatch",
        isAttention ? "Least" : "Lowest",
        h("span", "ramp", ...steps),
        isAttention ? "most attention" : "highest estimate",
      ),
      h("small", "", isAttention ? ATTENTION_NOTE : "What each tile would get by itself, ranked within this case."),
    ];
  }
  if (layer.legend.length === 0) return [h("span", "swatch", "No tile was dropped but glass.")];
  return layer.legend.map(({ name, colour }, entry) => {
    const tiles = groups[entry]?.length ?? 0;
    return (
      tiles > 0 &&
      swatch("area", css(colour), name, h("small", "", `${count(tiles)} ${tiles === 1 ? "tile" : "tiles"}`))
    );
  });
}

/** The size of a slide that is not at hand, as far as its tiles tell. */
function extent(maps: TileMap[]): SlideSize {
  const reach = (axis: 0 | 1): number =>
    Math.max(1, ...maps.map((map) => map.corners.reduce((most, corner) => Math.max(most, corner[axis] + map.side), 0)));
  return { width: Math.ceil(reach(0)), height: Math.ceil(reach(1)), mpp: null };
}

/** Fills `place`, first with the slide and then with its evidence, which it also gives. */
export async function showSlide(place: HTMLElement, shownCase: Case, signal: AbortSignal): Promise<Evidence> {
  const address = caseAddress(shownCase.key);
  const [controls, view, key, strip] = [h("div", "controls"), h("div", "view"), h("div", "legend"), h("div", "strip")];
  fill(controls, h("span", "note working", "Working out the evidence…"));
  fill(place, controls, view, key, strip);
  const pictured = shownCase.slide && new Stage(view, shownCase.slide, `${address}/slide.dzi`, signal);
  const evidence = await ask<Evidence>(`${address}/evidence`, signal).catch(
    (error): Evidence => ({ maps: [], telling: [], outlines: [], has_features: false, notes: [sentence(error)] }),
  );
  signal.throwIfAborted();
  const shadings = evidence.maps.flatMap((map) => map.layers.map((layer) => new Shading(map, layer)));
  if (!pictured && shadings.length === 0) {
    fill(place, h("p", "empty", "There is no picture of this case."));
    return evidence;
  }
  const stage = pictured ?? new Stage(view, extent(evidence.maps), null, signal);
  const size: Point = [stage.size.width, stage.size.height];
  const outlineNames = [...new Set(evidence.outlines.map(outlineName))];
  const colourOf = (name: string): string => {
    const own = shadings
      .flatMap(({ layer }) => layer.legend)
      .find((entry) => entry.name.toLowerCase() === name.toLowerCase());
    return own ? css(own.colour) : (OUTLINE_COLOURS[outlineNames.indexOf(name) % OUTLINE_COLOURS.length] ?? "");
  };

  // Dropped tiles take a survey of the slide, so they are fetched only when asked for.
  const droppedPlace =
    shownCase.slide && shownCase.lacking.length === 0 && shownCase.job !== "unread" && !shownCase.hidden
      ? shadings.length
      : -1;
  const names = shadings.map(({ layer }) => (layer.kind === "attention" ? `Attention: ${layer.name}` : layer.name));
  if (droppedPlace >= 0) names.push("Dropped tiles");
  let chosen = shadings.length > 0 ? 0 : -1;
  let message = "";
  const shown = (): Shading | undefined => (settings.isShaded ? shadings[chosen] : undefined);
  const opacityKind = (): keyof typeof opacities => {
    const layer = shadings[chosen]?.layer;
    return layer && (isRanked(layer) || layer.kind === "quality") ? "light" : "classes";
  };
  const setOpacity = (value: number): void => {
    opacities[opacityKind()] = Math.min(1, Math.max(0, value));
    change({});
  };
  const telling = (): Telling | undefined => {
    const layer = shadings[chosen]?.layer;
    return evidence.telling.find(({ name }) => layer?.kind !== "attention" || name === layer.name);
  };
  stage.describe = (point) => shown()?.nameAt(point);
  stage.drawShades = (context, placement) => shown()?.draw(context, placement, size);
  stage.drawLines = (context, placement) => {
    const pins = settings.isShaded && chosen !== droppedPlace && telling();
    if (settings.hasOutlines) drawOutlines(context, placement, evidence.outlines, (one) => colourOf(outlineName(one)));
    if (pins) drawPins(context, placement, pins);
  };

  function change(changed: Partial<typeof settings>): void {
    Object.assign(settings, changed);
    for (const setting of ["isShaded", "hasOutlines"] as const) boxes[setting].checked = settings[setting];
    layers.value = String(chosen);
    opacity.value = stage.shades.style.opacity = String(opacities[opacityKind()]);
    const outlines = outlineNames.map(
      (name) => settings.hasOutlines && swatch("line", colourOf(name), `${name} annotation`),
    );
    const shading = shown();
    fill(key, ...(shading ? legend(shading) : [chosen === droppedPlace && message]), ...outlines);
    stage.redraw();
  }

  async function choose(place: number): Promise<void> {
    chosen = place;
    const isToFetch = place === droppedPlace && !shadings[place] && message !== FINDING;
    if (isToFetch) message = FINDING;
    drawStrip();
    change({ isShaded: true });
    if (!isToFetch) return;
    const map = await ask<TileMap>(`${address}/dropped`, signal).catch(sentence);
    message = typeof map === "string" ? map : "";
    if (typeof map !== "string") shadings.push(...map.layers.map((layer) => new Shading(map, layer)));
    if (!signal.aborted) change({});
  }

  const options = names.map((name, place): [string, string] => [String(place), name]);
  const layers = select("Layer", chosen < 0 ? [["-1", "None"], ...options] : options, "", (place) =>
    choose(Number(place)),
  );
  const oninput = (): void => setOpacity(opacity.valueAsNumber);
  const opacity = h("input", { type: "range", min: "0", max: "1", step: "0.05", oninput });
  const box = (setting: "isShaded" | "hasOutlines"): HTMLInputElement =>
    h("input", { type: "checkbox", onchange: () => change({ [setting]: !settings[setting] }) });
  const boxes = { isShaded: box("isShaded"), hasOutlines: box("hasOutlines") };
  const mapControls = [h("label", "", boxes.isShaded, "Map"), layers, h("label", "", "Opacity", opacity)];
  fill(
    controls,
    ...(names.length ? mapControls : []),
    outlineNames.length > 0 && h("label", "", boxes.hasOutlines, "Annotations"),
  );

  function drawStrip(): void {
    const { name, side, tiles } = telling() ?? { name: "", side: 0, tiles: [] };
    const button = ({ corner, caption }: Telling["tiles"][number], at: number): HTMLElement => {
      const src = `${address}/squares/${corner.join("_")}_${Math.round(side)}.jpeg`;
      const onclick = (): void => {
        for (const other of buttons) other.ariaPressed = String(other === buttons[at]);
        stage.goTo(corner, side);
      };
      const text = h("span", "", h("span", "index", String(at + 1)), caption);
      return h(
        "button",
        { title: `${caption} (key ${at + 1})`, onclick },
        shownCase.slide && h("img", { src, alt: "" }),
        text,
      );
    };
    const buttons = tiles.map(button);
    const about = name ? capital(name) : "This decision is not on the way to the answer.";
    fill(
      strip,
      evidence.telling.length > 0 && h("div", "", h("h2", "", "Most telling tiles"), h("small", "", about)),
      ...buttons,
    );
  }

  const fade = (by: number) => (): void => setOpacity(opacities[opacityKind()] + by);
  const jumps = [1, 2, 3, 4, 5, 6].map((number) => [
    number,
    () => strip.querySelectorAll("button")[number - 1]?.click(),
  ]);
  onKeys(signal, {
    ...Object.fromEntries(jumps),
    m: () => change({ isShaded: !settings.isShaded }),
    o: () => change({ hasOutlines: !settings.hasOutlines }),
    d: () => droppedPlace >= 0 && choose(chosen === droppedPlace ? 0 : droppedPlace),
    l: () => names.length > 0 && choose((chosen + 1) % names.length),
    "[": fade(-0.1),
    "]": fade(0.1),
  });
  drawStrip();
  change({});
  return evidence;
}
