import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import type { Page } from "playwright-core";
import { at, demo, eventually, json, lungscope, near, open, says } from "./lab.ts";

const CASE = "#case/diagnosis%2Fsynthetic-169";
const MICRONS_A_PIXEL = 0.5;
const TILE = 224;

/** The level-0 pixel that the page reports under the pointer, so far from the view's middle. */
async function pointAt(page: Page, right = 0): Promise<number[]> {
  const box = (await page.locator(".view").boundingBox()) ?? assert.fail("there is no view");
  await page.mouse.move(box.x + box.width / 2 + right, box.y + box.height / 2);
  const [, ...place] = (await page.locator(".pointer").innerText()).match(/x ([\d,]+) +y ([\d,]+)/) ?? [];
  return place.map((number) => Number(number.replaceAll(",", "")));
}

test("the slide view shows the report's answer and tiles, with a true scale, by keyboard too", async (t) => {
  const page = await open(t, await demo(), CASE);
  const recorded = json("demo/diagnosis/synthetic-169.json");
  await says(page.locator(".verdict h1"), new RegExp(`^${recorded.call}$`));
  await says(page.locator(".tree .followed .name"), /^malignant\nNSCLC\nLUAD/);
  const layers = page.getByLabel("Layer");
  await says(layers, /Attention: benign or malignant\n.*\nAttention: LUAD, LUSC or NSCLC-NOS\nDropped tiles/);
  const report = readFileSync(at("demo/diagnosis/synthetic-169.html"), "utf8");
  const [suspicious = "", attended = ""] = report.split("Where the model looked");
  assert.equal(suspicious.match(/<small>x /g)?.length, 6);
  const corners = [...attended.matchAll(/<small>x (\d+), y (\d+)/g)].map(([, x, y]) => [Number(x), Number(y)]);
  assert.equal(corners.length, 18);

  // The second telling tile of the second decision.
  for (const key of ["l", "2"]) await page.keyboard.press(key);
  const middle = corners[7]?.map((at) => at + TILE / 2) ?? [];
  await eventually(async () => near(await pointAt(page), middle, 1));
  await says(page.locator(".pointer"), /% of the attention/);
  const widths = () =>
    page.locator(".strip img").evaluateAll((all) => all.map((one) => (one as HTMLImageElement).naturalWidth));
  await eventually(async () => assert.deepEqual(await widths(), Array(6).fill(TILE)));
  await eventually(async () => {
    const [[from = 0], bar] = [await pointAt(page), await page.locator(".scale i").boundingBox()];
    const microns = Number.parseFloat(await page.locator(".scale").innerText());
    near(await pointAt(page, Math.round(bar?.width ?? 0)), [from + microns / MICRONS_A_PIXEL], 2);
  });
  await page.keyboard.press("0");
  await eventually(async () => near(await pointAt(page), [896, 560], 3));

  await page.keyboard.press("]");
  assert.equal(await page.locator(".shades").evaluate((canvas) => canvas.style.opacity), "0.5");
  await page.keyboard.press("d");
  await says(page.locator(".legend"), new RegExp(`^blood\\s+${(1792 * 1120) / TILE ** 2 - recorded.tiles} tiles$`));
  await page.keyboard.press("m");
  assert.equal(await page.locator(".legend").innerText(), "");
});

test("an edited marker gives the answer that diagnose would, on a tablet too", async (t) => {
  const page = await open(t, await demo(), CASE, [820, 1180]);
  const markers = { CEA: "2", "CYFRA21-1": "2", SCC: "9,5", NSE: "12", CA125: "15" };
  for (const [name, value] of Object.entries(markers)) await page.getByLabel(name, { exact: true }).fill(value);
  const typed = Object.entries(markers).map(([name, value]) => `--marker ${name}=${value}`);
  const expected = JSON.parse(
    await lungscope(`diagnose demo/model demo/slides/synthetic-169.svs --json ${typed.join(" ")}`),
  );
  assert.equal(expected.prediction, "LUSC");
  await eventually(async () => assert.equal(await page.locator(".explanation").innerText(), expected.explanation));
  await says(page.locator(".verdict"), /not saved/);
  assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth));

  await page.getByLabel("CEA").fill("high");
  await says(page.locator("aside"), /CEA: "high" is not a number/);
  await says(page.locator(".verdict h1"), /^LUAD$/);
  await page.getByText("Back to the recorded values").click();
  assert.equal(await page.getByLabel("SCC", { exact: true }).inputValue(), "");
});

test("a marker's field and its error stay clear of the verdict bar, and its own value is no edit", async (t) => {
  const page = await open(t, await demo(), CASE);
  const field = page.getByLabel("CEA");
  const value = Number(await field.inputValue());
  await field.fill(value.toFixed(6));
  assert.doesNotMatch(await page.locator(".verdict").innerText(), /edited/);
  await field.fill("high");
  const message = page.getByText(/is not a number/);
  await message.waitFor();
  const bar = await page.locator(".reader").boundingBox();
  for (const element of [field, message]) {
    const box = await element.boundingBox();
    assert.ok(box && bar && box.y >= 0 && box.y + box.height <= bar.y + 1);
  }
});
