/** A scan's slices on a canvas: scrolling, zoom, window and level by dragging, and clicks as places in the patient. */

import { ask, type Place, type Point, type ScanExtent, type Section, type Seed } from "./api.ts";
import { fill, h, onKeys, paint, zoomButtons } from "./dom.ts";
import { Locator } from "./locator.ts";
import { drawScale } from "./scale.ts";
import {
  drawHeat,
  drawMask,
  drawSeed,
  PLANES,
  type Plane,
  pixelOf,
  pointOf,
  spacing,
  type Window,
  windowed,
} from "./section.ts";
import { sentence } from "./words.ts";

const SECTIONS_KEPT = 48;
/** A press that moves further than this is a drag, and places no seed. */
const CLICK_PX = 4;
/** A wheel's notch, or a stretch of a touchpad's glide. */
const WHEEL_PX = 40;
const ZOOM = 1.5;
const WHEEL_ZOOM = 1.2;

export class Slices {
  readonly elements: HTMLElement[];
  plane: Plane = "axial";
  seed: Seed | null = null;
  onClick: (point: Place) => void = () => {};
  onDrag: (window: Window) => void = () => {};

  private slice = 0;
  private zoom = 1;
  /** Where the three planes meet. */
  private point: Place;
  /** What lies in the middle when the picture is enlarged. */
  private focus: Place | undefined;
  /** Where the pointer is on the page, while it is over the picture. */
  private pointer: Point | undefined;
  private readonly locators: Locator[];
  private shown: { name: string; section: Section } | undefined;
  private isLoading = false;
  private readonly sections = new Map<string, Section>();
  private readonly canvas = h("canvas", "picture");
  private readonly slider = h("input", { type: "range", ariaLabel: "Slice", min: "0" });
  private readonly labels = {
    sides: h("div", "sides"),
    scale: h("div", "scale"),
    pointer: h("div", "pointer"),
    trouble: h("div", "trouble"),
  };
  private readonly where = h("span", "where");

  constructor(
    private readonly address: string,
    private readonly scan: ScanExtent,
    private readonly look: Window & { opacity: number; hasHeat: boolean },
    private readonly signal: AbortSignal,
  ) {
    const [low, high] = scan.bounds;
    this.point = low.map((mm, axis) => (mm + (high[axis] ?? mm)) / 2) as Place;
    this.locators = [0, 1].map(() => new Locator(address, look, signal, (point) => this.goTo(point)));
    const enlarge = (factor: number) => (): void => this.enlarge(factor);
    const zoom = h("div", "zoom", ...zoomButtons(signal, enlarge(ZOOM), enlarge(1 / ZOOM), enlarge(0)));
    this.elements = [
      h(
        "div",
        "planes",
        h("div", "view scan", this.canvas, ...Object.values(this.labels), zoom),
        h("div", "locators", ...this.locators.map((locator) => locator.element)),
      ),
      h("div", "slices", "Slice", this.slider, this.where),
    ];
    this.slider.oninput = () => this.go(this.slider.valueAsNumber);
    const step = (by: number) => (): void => this.go(this.slice + by);
    onKeys(signal, { ArrowUp: step(1), ArrowDown: step(-1), PageUp: step(10), PageDown: step(-10) });
    this.followPointer();
    const observer = new ResizeObserver(() => this.draw());
    observer.observe(this.canvas);
    signal.addEventListener("abort", () => observer.disconnect());
  }

  /** Goes to the seed's slice, or without a seed to the middle. */
  goToSeed(): void {
    if (this.seed) this.goTo(this.seed.point);
    else this.go(this.positions().length >> 1);
  }

  /** Turns to another plane through the same point. */
  turnTo(plane: Plane): void {
    this.plane = plane;
    this.goTo(this.point);
  }

  private goTo(point: Place): void {
    this.point = [...point];
    this.focus = point;
    this.go(this.nearest(point));
  }

  /** What lies under the pointer stays there. Without a pointer, the point where the planes meet is centred. */
  private enlarge(factor: number): void {
    const held = this.pointer && this.under(this.pointer);
    this.zoom = Math.min(8, Math.max(1, this.zoom * factor));
    this.focus = [...this.point];
    if (held && this.pointer) this.moveTo(held.point, this.pointer);
    this.draw();
  }

  /** Pans so that a place in the patient lies at a point of the page. */
  private moveTo(place: Place, [pageX, pageY]: Point): void {
    const section = this.shown?.section;
    if (!section) return;
    const { left, top, width, height } = this.canvas.getBoundingClientRect();
    const { scale } = this.placement(section);
    const [x, y] = pixelOf(section, place);
    this.focus = pointOf(section, [x + (left + width / 2 - pageX) / scale, y + (top + height / 2 - pageY) / scale]);
  }

  draw(): void {
    const { shown, seed, look } = this;
    const otherPlanes = (Object.keys(PLANES) as Plane[]).filter((plane) => plane !== this.plane);
    for (const [place, plane] of otherPlanes.entries()) this.locators[place]?.show(plane, this.point);
    this.describePointer();
    paint(this.canvas, (context) => {
      if (!shown) return;
      const { section } = shown;
      const { origin, scale } = this.placement(section);
      context.scale(devicePixelRatio, devicePixelRatio);
      context.transform(scale, 0, 0, scale, ...origin);
      context.drawImage(windowed(section, look), 0, 0);
      drawScale(this.labels.scale, (1000 * spacing(section)) / scale);
      drawMask(context, section, 1 / scale);
      if (!seed) return;
      const isThrough = shown.name === this.name(this.nearest(seed.point));
      const heat = seed.grad_cam.find(({ plane }) => plane === this.plane);
      context.globalAlpha = look.opacity;
      if (heat && isThrough && look.hasHeat) drawHeat(context, section, seed, heat);
      context.globalAlpha = 1;
      drawSeed(context, section, seed, isThrough, 1 / scale);
    });
  }

  /** The scan's own slices, or in another plane one a millimetre. */
  private positions(): number[] {
    const [low, high] = this.scan.bounds.map((corner) => corner[PLANES[this.plane].normal]) as Point;
    const length = Math.max(1, Math.floor(high - low));
    return this.plane === "axial" ? this.scan.slices : Array.from({ length }, (_, at) => low + at + 0.5);
  }

  private nearest(point: Place): number {
    const gaps = this.positions().map((at) => Math.abs(at - point[PLANES[this.plane].normal]));
    return gaps.indexOf(Math.min(...gaps));
  }

  private name(slice: number): string {
    return `${this.plane}/${this.positions()[slice]}`;
  }

  private go(to: number): void {
    const last = this.positions().length - 1;
    this.slice = Math.min(last, Math.max(0, to));
    this.point[PLANES[this.plane].normal] = this.positions()[this.slice] ?? 0;
    Object.assign(this.slider, { max: String(last), value: String(this.slice) });
    this.load();
  }

  /** One request at a time, and always for the slice that is wanted by then. */
  private async load(): Promise<void> {
    if (this.isLoading) return;
    this.isLoading = true;
    const { plane, slice } = this;
    const [name, positions] = [this.name(slice), this.positions()];
    const address = `${this.address}/sections/${name}`;
    const section = this.sections.get(name) ?? (await ask<Section>(address, this.signal).catch(sentence));
    this.isLoading = false;
    if (this.signal.aborted) return;
    this.shown = typeof section === "string" ? undefined : { name, section };
    if (this.shown) this.sections.set(name, this.shown.section);
    if (this.sections.size > SECTIONS_KEPT) this.sections.delete(this.sections.keys().next().value ?? "");
    const { normal, sides } = PLANES[plane];
    fill(this.labels.trouble, typeof section === "string" && section);
    fill(this.labels.sides, ...[...sides].map((side) => h("span", "", side)));
    fill(this.where, `${slice + 1} of ${positions.length} · ${"xyz"[normal]} ${positions[slice]?.toFixed(1)} mm`);
    this.draw();
    if (name !== this.name(this.slice)) this.load();
  }

  /** A section's pixel is at `origin + scale × pixel` on the page. */
  private placement(section: Section): { origin: Point; scale: number } {
    const room: Point = [this.canvas.clientWidth, this.canvas.clientHeight];
    const size: Point = [section.width, section.height];
    const scale = this.zoom * Math.min(room[0] / size[0], room[1] / size[1]);
    const corner = (axis: 0 | 1): number => {
      const spare = room[axis] - scale * size[axis];
      const middle = this.focus ? pixelOf(section, this.focus)[axis] : size[axis] / 2;
      return spare >= 0 ? spare / 2 : Math.min(0, Math.max(spare, room[axis] / 2 - scale * middle));
    };
    return { origin: [corner(0), corner(1)], scale };
  }

  private describePointer(): void {
    const found = this.pointer && this.under(this.pointer);
    fill(this.labels.pointer, found && `${found.hu} HU  ·  ${found.point.map((mm) => mm.toFixed(0)).join(", ")} mm`);
  }

  private under([pageX, pageY]: Point): { hu: number; point: Place } | undefined {
    const section = this.shown?.section;
    if (!section) return;
    const [{ left, top }, { origin, scale }] = [this.canvas.getBoundingClientRect(), this.placement(section)];
    const [x, y] = [(pageX - left - origin[0]) / scale, (pageY - top - origin[1]) / scale];
    const hu = x >= 0 && x < section.width ? section.hu[Math.floor(y) * section.width + Math.floor(x)] : undefined;
    return hu === undefined ? undefined : { hu, point: pointOf(section, [x, y]) };
  }

  private followPointer(): void {
    const { canvas } = this;
    let press: (Window & { at: Point; isDrag: boolean; grabbed: Place | undefined }) | undefined;
    canvas.oncontextmenu = (event) => event.preventDefault();
    canvas.onpointerdown = (event) => {
      canvas.setPointerCapture(event.pointerId);
      const at: Point = [event.clientX, event.clientY];
      // A finger has no other button, so it pans whenever there is room to.
      const pans = event.button !== 0 || event.shiftKey || (event.pointerType === "touch" && this.zoom > 1);
      press = { ...this.look, at, isDrag: event.button !== 0, grabbed: pans ? this.under(at)?.point : undefined };
    };
    canvas.onpointermove = (event) => {
      this.pointer = [event.clientX, event.clientY];
      this.describePointer();
      if (!press) return;
      const across = event.clientX - press.at[0];
      const down = event.clientY - press.at[1];
      press.isDrag ||= Math.hypot(across, down) > CLICK_PX;
      if (!press.isDrag) return;
      if (!press.grabbed) return this.onDrag({ width: press.width + 4 * across, level: press.level + 2 * down });
      this.moveTo(press.grabbed, this.pointer);
      this.draw();
    };
    canvas.onpointerup = (event) => {
      const found = press?.isDrag === false && this.under([event.clientX, event.clientY]);
      press = undefined;
      if (!found) return;
      this.point = [...found.point];
      this.draw();
      this.onClick(found.point.map((mm) => Number(mm.toFixed(2))) as Place);
    };
    canvas.onpointercancel = canvas.onpointerleave = () => {
      press = undefined;
      this.pointer = undefined;
      this.describePointer();
    };
    let glide = 0;
    canvas.onwheel = (event) => {
      event.preventDefault();
      if (event.ctrlKey) return this.enlarge(event.deltaY < 0 ? WHEEL_ZOOM : 1 / WHEEL_ZOOM);
      glide += event.deltaMode ? WHEEL_PX * Math.sign(event.deltaY) : event.deltaY;
      if (Math.abs(glide) < WHEEL_PX) return;
      this.go(this.slice - Math.sign(glide));
      glide = 0;
    };
  }
}
