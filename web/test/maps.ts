import assert from "node:assert/strict";
import { renameSync, writeFileSync } from "node:fs";
import { test } from "node:test";
import type { Page } from "playwright-core";
import { at, boxOf, eventually, lungscope, near, open, says, serve, shared } from "./lab.ts";
import { LABEL_COLOUR, type Patch, slide } from "./tiff.ts";

const COLOURS = { lepidic: [150, 90, 200], acinar: [215, 90, 110], normal: [235, 170, 200] };
/** A 40× slide of eight gigapixels, with sides that no level divides. A tile is 512 of its pixels. */
const [WIDTH, HEIGHT, TILE] = [100_003, 80_001, 512];
/** The last whole tile of all, alone in the glass. */
const FAR: Patch["box"] = [194 * TILE, 155 * TILE, 195 * TILE, 156 * TILE];

function outlines(regions: [string, number[]][]): string {
  const feature = ([name, [left, top, right, bottom]]: [string, number[]]) => ({
    type: "Feature",
    properties: { classification: { name } },
    geometry: {
      type: "Polygon",
      coordinates: [
        [
          [left, top],
          [right, top],
          [right, bottom],
          [left, bottom],
          [left, top],
        ],
      ],
    },
  });
  return JSON.stringify(regions.map(feature));
}

/** A model of growth patterns, and its diagnosis of the large slide. */
const large = shared(async () => {
  const rows = ["path,patient"];
  for (let patient = 0; patient < 12; patient++) {
    const order = patient % 2 ? (["lepidic", "acinar"] as const) : (["acinar", "lepidic"] as const);
    const names = [order[0], ...order, "normal" as const];
    const patches = names.map(
      (name, at): Patch => ({ box: [256 * at, 0, 256 * (at + 1), 512], colour: COLOURS[name] }),
    );
    writeFileSync(at(`${patient}.svs`), slide(1024, 512, 0.5, patches, patient));
    writeFileSync(
      at(`${patient}.geojson`),
      outlines([
        [order[0], [0, 0, 512, 512]],
        [order[1], [512, 0, 768, 512]],
      ]),
    );
    rows.push(`${patient}.svs,p${patient}`);
  }
  writeFileSync(at("patterns.csv"), rows.join("\n"));
  const settings = "tiles.mpp=0.5 tiles.size=256 encoder.input=32 train.rate=0.01 train.learners=2 split.folds=2";
  await lungscope(
    `train patterns.csv --recipe patterns -o patterns --encoder seeded --set ${settings.replaceAll(" ", " --set ")}`,
  );
  const patches: Patch[] = [
    { box: FAR, colour: COLOURS.acinar },
    { box: [0, 0, 3 * TILE, TILE], colour: COLOURS.acinar },
    { box: [0, TILE, 2 * TILE, 2 * TILE], colour: COLOURS.lepidic },
  ];
  writeFileSync(at("large.svs"), slide(WIDTH, HEIGHT, 0.25, patches));
  writeFileSync(at("large.geojson"), outlines([["acinar", FAR]]));
  await lungscope("diagnose patterns large.svs -o large");
  return serve("large");
});

const swatchColour = async (page: Page, name: string): Promise<number[]> => {
  const swatch = page.locator(".swatch", { hasText: name }).locator(".area");
  return (await swatch.evaluate((one) => one.style.background)).match(/\d+/g)?.map(Number) ?? [];
};

test("a map and an outline lie on the tissue's own pixels at the far corner of a large slide", async (t) => {
  const page = await open(t, await large(), "#case/large");
  await says(page.locator(".legend"), /lepidic\s+2 tiles\s+acinar\s+4 tiles\s+acinar/);
  await says(page.locator("aside"), /Predominantly acinar/);
  await page.locator(`.strip img[src$="/${FAR[0]}_${FAR[1]}_${TILE}.jpeg"]`).click();
  await page.addStyleTag({ content: ".navigator, .zoom, .scale, .lines { visibility: hidden }" });
  const view = Object.values((await page.locator(".view").boundingBox()) ?? {}).map(Math.round);
  const acinar = await swatchColour(page, "acinar");
  const tissue = COLOURS.acinar.map((channel) => channel - 35);

  // At full size, and then from a reduced level.
  for (const [keys, smallest, largest] of [
    ["", 200, 400],
    ["---", 40, 100],
  ] as const) {
    for (const key of keys) await page.keyboard.press(key);
    await eventually(async () => {
      await page.getByLabel("Opacity").fill("0");
      const pixels = await boxOf(page, view, tissue, 90);
      const side = (pixels[2] ?? 0) - (pixels[0] ?? 0);
      assert.ok(side > smallest && side < largest, `the tissue is ${side} px wide`);
      await page.getByLabel("Opacity").fill("1");
      near(await boxOf(page, view, acinar, 2), pixels, 1);
    });
  }
  const map = await boxOf(page, view, acinar, 2);
  await page.getByLabel("Opacity").fill("0");
  await page.keyboard.press("m");
  await page.addStyleTag({ content: ".lines { visibility: visible }" });
  near(await boxOf(page, view, acinar, 30), map, 2);
  await page.keyboard.press("o");
  assert.equal((await boxOf(page, view, [27, 36, 48], 10))[0], Infinity);
});

test("a held-out case of a pattern model shows its shares, and no probabilities that pass for them", async (t) => {
  await large();
  const page = await open(t, await serve("patterns"), "#case/0");
  await says(page.locator(".shares"), /^acinar\s+66\.6%\s+lepidic\s+33\.3%\s*$/);
  assert.equal(await page.locator("aside .tree").count(), 1);
});

test("no level shows the slide's label, and nothing tells its description", async (t) => {
  const server = await large();
  const page = await open(t, server);
  const greenest = async (address: string): Promise<number> => {
    const picture = await createImageBitmap(await (await fetch(address)).blob());
    const context = new OffscreenCanvas(1, 1).getContext("2d");
    context?.drawImage(picture, 0, 0, 1, 1);
    const [red = 0, green = 0] = context?.getImageData(0, 0, 1, 1).data ?? [];
    return green - red;
  };
  const tiles = Array.from({ length: 18 }, (_, level) => `slide_files/${level}/0_0.jpeg`);
  for (const name of [...tiles, `squares/0_0_${128 * 256}.jpeg`]) {
    assert.ok((await page.evaluate(greenest, `api/cases/large/${name}`)) < Math.max(...LABEL_COLOUR) / 10, name);
  }
  for (const name of ["", "/evidence", "/slide.dzi", "/report.html"]) {
    const response = await fetch(`${server.address}api/cases/large${name}`);
    assert.ok(response.ok && !(await response.text()).includes("Secret"), name);
  }
});

test("a case whose slide is gone keeps its map, and says how to find the slide", async (t) => {
  const server = await large();
  renameSync(at("large.svs"), at("elsewhere.svs"));
  const page = await open(t, server, "#case/large");
  await says(page.locator("aside"), /large\.svs: is no longer where it was\. Say where it is with --slides/);
  await says(page.locator(".legend"), /acinar\s+4 tiles\s+lepidic\s+2 tiles/);
  const isDrawn = (canvas: HTMLCanvasElement) =>
    canvas.getContext("2d")?.getImageData(0, 0, canvas.width, canvas.height).data.some(Boolean);
  await eventually(async () => assert.ok(await page.locator(".shades").evaluate(isDrawn)));
});
