import assert from "node:assert/strict";
import { copyFileSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { test } from "node:test";
import type { Page } from "playwright-core";
import { at, boxOf, eventually, json, lungscope, near, open, says, serve, shared } from "./lab.ts";

const MARK = [255, 190, 40];
const HOTTEST = [255, 240, 60];
/** Gives the id of its new case. */
const demo = shared(async () => (await lungscope("demo --recipe ct -o ct")).match(/diagnosis\/(.+)\.html/)?.[1]);

async function view(page: Page): Promise<number[]> {
  await page.addStyleTag({ content: ".sides, .zoom, .scale, .pointer { opacity: 0 }" });
  return Object.values((await page.locator(".view").boundingBox()) ?? {}).map(Math.round);
}

/** The place in the patient and its Hounsfield units, as the page reports them at a point of the screen. */
async function probe(page: Page, x: number, y: number): Promise<number[]> {
  await page.mouse.move(x, y);
  const [hu = 0, ...place] = (await page.locator(".pointer").innerText()).match(/-?\d+/g)?.map(Number) ?? [];
  return [...place, hu];
}

test("the CT view marks the lesion, scrolls, windows, and answers at a clicked seed as diagnose does", async (t) => {
  const id = await demo();
  // One hot cell, in the second row and the sixth column, shows whether the grid lies the right way round.
  const recorded = json(`ct/diagnosis/${id}.json`);
  const { seed } = recorded;
  seed.grad_cam = [{ plane: "axial", side: 7, values: Array.from({ length: 49 }, (_, cell) => Number(cell === 12)) }];
  writeFileSync(at(`ct/diagnosis/${id}.json`), JSON.stringify(recorded));
  const page = await open(t, await serve("ct"), `#case/diagnosis%2F${id}`);
  await says(page.locator(".seed"), /HU\. Click/);
  const clip = await view(page);
  await page.keyboard.press("m");
  const [left = 0, top = 0, right = 0, bottom = 0] = await eventually(async () => {
    const box = await boxOf(page, clip, MARK, 5);
    assert.ok(Number.isFinite(box[0]));
    return box;
  });
  const [x, y] = [(left + right) / 2, (top + bottom) / 2];
  const found = await probe(page, x, y);
  near(found, seed.point, 2);
  assert.ok((found[3] ?? 0) > -100, "the seed is in the nodule");
  near(await probe(page, right - 1, y), [seed.point[0] + seed.side_mm / 2], 2);

  await page.getByLabel("Opacity").fill("1");
  assert.equal((await boxOf(page, clip, HOTTEST, 25))[0], Infinity);
  await page.keyboard.press("m");
  const [a = 0, b = 0, c = 0, d = 0] = await boxOf(page, clip, HOTTEST, 25);
  near([(a + c) / 2, (b + d) / 2], [left + (5.5 / 7) * (right - left), top + (1.5 / 7) * (bottom - top)], 2);
  await page.keyboard.press("m");

  // Soft tissue is 40 HU, with some noise.
  const wall = [(clip[0] ?? 0) + (clip[2] ?? 0) / 2, y, 2, 2].map(Math.round);
  for (const [key, grey] of [
    ["1", 236],
    ["2", 128],
    ["3", 76],
  ] as const) {
    await page.keyboard.press(key);
    assert.ok(Number.isFinite((await boxOf(page, wall, [grey, grey, grey], 22))[0]), key);
  }
  await page.mouse.move(x, y);
  await page.mouse.down();
  await page.mouse.move(x + 25, y + 25);
  await page.mouse.up();
  assert.deepEqual(
    [await page.getByLabel("Width").inputValue(), await page.getByLabel("Level").inputValue()],
    ["1900", "450"],
  );

  const slice = Number.parseInt(await page.locator(".where").innerText(), 10);
  await page.mouse.wheel(0, 100);
  await says(page.locator(".where"), new RegExp(`^${slice - 1} of 28`));
  // The readout follows the slice under a pointer that has not moved.
  const z = Number((await page.locator(".where").innerText()).match(/z (\S+)/)?.[1]);
  near([Number((await page.locator(".pointer").innerText()).match(/(-?\d+) mm/)?.[1])], [z], 0.6);

  // Zooming keeps what is under the pointer, and a drag with Shift takes it along.
  const held = (await probe(page, x, y)).slice(0, 3);
  for (const key of "+++") await page.keyboard.press(key);
  near(await probe(page, x, y), held, 1);
  await page.keyboard.down("Shift");
  await page.mouse.down();
  await page.mouse.move(x + 40, y + 30);
  await page.mouse.up();
  await page.keyboard.up("Shift");
  near(await probe(page, x + 40, y + 30), held, 1);
  await page.keyboard.press("0");

  await page.route(/answer$/, async (route) => {
    await says(page.locator(".verdict"), /answer at the previous seed/);
    await route.continue();
  });
  const [response] = await Promise.all([page.waitForResponse(/answer$/), page.mouse.click(x + 6, y - 6)]);
  const point = response.request().postDataJSON().seed;
  near(point, await probe(page, x + 6, y - 6).then((all) => all.slice(0, 3)), 1);
  const expected = JSON.parse(await lungscope(`diagnose ct/model ct/scans/${id}.nii.gz --json --seed-point=${point}`));
  const answer = await response.json();
  near(Object.values(answer.probabilities), Object.values(expected.probabilities), 1e-6);
  assert.deepEqual(answer.seed, expected.seed);
  await says(page.locator(".verdict"), /At the new seed/);

  await page.getByLabel("Plane").selectOption("coronal");
  await says(page.locator(".where"), / y /);
  near([Number((await page.locator(".where").innerText()).match(/y (\S+)/)?.[1])], [point[1]], 0.6);
  await page.getByText("Back to the recorded seed").click();
  await eventually(async () => assert.doesNotMatch(await page.locator(".verdict").innerText(), /new seed/));

  // A held-out case has no Grad-CAM on record, so its own round's is worked out.
  await page.goto(page.url().replace(/#.*/, "#case/model%2Fsynthetic-003"));
  await says(page.locator("main"), /Grad-CAM[\s\S]*HU\. Click[\s\S]*Held out in training/);
});

test("a new scan gets its seed by a click, and is saved as a diagnosis", async (t) => {
  const id = await demo();
  mkdirSync(at("new-scans"));
  copyFileSync(at(`ct/scans/${id}.nii.gz`), at("new-scans/chest.nii.gz"));
  const server = await serve("seeded --model ct/model --scans new-scans");
  const page = await open(t, server);
  await page.getByText("Needs a seed").click();
  await says(page.locator(".where"), /15 of 28/);
  const [left = 0, top = 0, width = 0, height = 0] = await view(page);
  const [x, y, z] = json(`ct/diagnosis/${id}.json`).seed.point;
  const scale = Math.min(width / 288, height / 201.6);

  await page.mouse.click(left + width / 2 + 140 * scale, top + height / 2 - 95 * scale);
  await says(page.locator(".verdict"), /No diagnosis[\s\S]*air/);
  const { slices } = (await (await fetch(`${server.address}api/cases/chest`)).json()).scan;
  await page.getByLabel("Slice").fill(String(slices.findIndex((at: number) => Math.abs(at - z) <= 1.25)));
  await eventually(async () => near(await probe(page, left + width / 2, top + height / 2), [0, 0, z], 2));
  await page.mouse.click(left + width / 2 + x * scale, top + height / 2 + y * scale);
  await says(page.locator(".seed"), /Save as a diagnosis/);
  const shown = await page.locator(".explanation").innerText();
  await page.getByText("Save as a diagnosis").click();
  await says(page.locator(".reader"), /Your verdict/);
  near(json("seeded/chest.json").seed.point, [x, y, z], 1.5);
  assert.equal(json("seeded/chest.json").explanation, shown);
  assert.match(readFileSync(at("seeded/predictions.csv"), "utf8"), /\nchest,/);
});
