/** A small view of another plane through the point at which all planes are linked. */

import { ask, type Place, type Point, type Section } from "./api.ts";
import { fill, h, paint } from "./dom.ts";
import { drawMask, PLANES, type Plane, pixelOf, pointOf, type Window, windowed } from "./section.ts";
import { capital } from "./words.ts";

const CROSSHAIR = "#6fd3ff";

export class Locator {
  private readonly canvas = h("canvas", "");
  private readonly caption = h("span", "");
  readonly element = h("div", "locator", this.canvas, this.caption);
  private wanted: { name: string; plane: Plane; point: Place } | undefined;
  private shown: { name: string; plane: Plane; section: Section | undefined } | undefined;
  private isLoading = false;

  constructor(
    private readonly address: string,
    private readonly look: Window,
    private readonly signal: AbortSignal,
    onClick: (point: Place) => void,
  ) {
    this.canvas.onclick = ({ offsetX, offsetY }) => {
      const section = this.shown?.section;
      if (!section) return;
      const { origin, scale } = this.placement(section);
      onClick(pointOf(section, [(offsetX - origin[0]) / scale, (offsetY - origin[1]) / scale]));
    };
  }

  show(plane: Plane, point: Place): void {
    this.wanted = { name: `${plane}/${point[PLANES[plane].normal]}`, plane, point };
    this.load();
    this.draw();
  }

  /** One request at a time, and always for the section that is wanted by then. */
  private async load(): Promise<void> {
    const { wanted } = this;
    if (this.isLoading || !wanted || wanted.name === this.shown?.name || this.signal.aborted) return;
    this.isLoading = true;
    const section = await ask<Section>(`${this.address}/sections/${wanted.name}`, this.signal).catch(() => undefined);
    this.shown = { ...wanted, section };
    this.isLoading = false;
    this.draw();
    this.load();
  }

  private placement({ width, height }: Section): { origin: Point; scale: number } {
    const { clientWidth, clientHeight } = this.canvas;
    const scale = Math.min(clientWidth / width, clientHeight / height);
    return { origin: [(clientWidth - scale * width) / 2, (clientHeight - scale * height) / 2], scale };
  }

  private draw(): void {
    const { shown, wanted } = this;
    fill(this.caption, shown && capital(shown.plane));
    paint(this.canvas, (context) => {
      if (!shown?.section || !wanted) return;
      const { section } = shown;
      const { origin, scale } = this.placement(section);
      context.scale(devicePixelRatio, devicePixelRatio);
      context.transform(scale, 0, 0, scale, ...origin);
      context.drawImage(windowed(section, this.look), 0, 0);
      drawMask(context, section, 1 / scale);
      const [x, y] = pixelOf(section, wanted.point);
      context.fillStyle = CROSSHAIR;
      context.fillRect(x - 0.5 / scale, 0, 1 / scale, section.height);
      context.fillRect(0, y - 0.5 / scale, section.width, 1 / scale);
    });
  }
}
