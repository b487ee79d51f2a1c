import assert from "node:assert/strict";
import {
  appendFileSync,
  copyFileSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  renameSync,
  rmSync,
  writeFileSync,
} from "node:fs";
import { test } from "node:test";
import { at, demo, eventually, json, lungscope, open, says, serve } from "./lab.ts";
import { slide } from "./tiff.ts";

const smear = (number: string): Buffer => readFileSync(at(`demo/slides/synthetic-${number}.svs`));
const reports = (folder: string): string[] => readdirSync(at(folder)).filter((name) => name.endsWith(".json"));

test("the room screen waits out a half-written slide, and a restart loses no case and repeats none", async (t) => {
  await demo();
  mkdirSync(at("scanner"));
  writeFileSync(at("serum.csv"), "patient,NSE\nsecond,95\n");
  const line = "room --model demo/model --watch scanner --clinical serum.csv";
  const first = await serve(line);
  await assert.rejects(lungscope(`serve ${line}`), /another watcher/);
  const page = await open(t, first);
  const main = page.locator("main");
  await says(main, /Waiting for a slide/);
  await says(page.locator("header"), /Model trained on synthetic data/);

  // The scanner pauses in the first slide for longer than the second takes from start to end.
  const whole = smear("150");
  writeFileSync(at("scanner/paused.svs"), whole.subarray(0, whole.length / 2));
  await says(main, /paused\.svs[\s\S]*arriving/);
  writeFileSync(at("scanner/second.svs"), smear("154"));
  await says(main, /^second\s+just now[\s\S]*SCLC[\s\S]*not given: CEA, CYFRA21-1, SCC, CA125/);
  await says(page.locator("footer"), /paused\.svs\s+Arriving/);
  assert.deepEqual(reports("room"), ["second.json"]);
  const size = await page.locator("h1").evaluate((title) => Number.parseFloat(getComputedStyle(title).fontSize));
  assert.ok(size > 768 / 12, `the call is ${size} px high`);

  await first.kill();
  await says(main, /^NO CONTACT/);
  appendFileSync(at("scanner/paused.svs"), whole.subarray(whole.length / 2));
  renameSync(at("scanner/second.svs"), at("scanner/renamed.svs"));
  copyFileSync(at("scanner/paused.svs"), at("scanner/twin.svs"));
  const second = await serve(line);
  const again = await open(t, second);
  await says(again.locator("main"), /^(paused|twin)\s+just now[\s\S]*Benign/);
  await says(again.locator("footer"), /^(paused|twin)\s+Open the slide\s+second\s+[^\n]*$/);
  const name = (await again.locator(".who b").innerText()).trim();

  // A scanner that uses a name again costs the earlier case nothing.
  writeFileSync(at(`scanner/${name}.svs`), smear("151"));
  await says(again.locator("footer"), /-earlier-\w+\s+Benign/);
  // The earlier answer first has its time on the screen, and its tree names NSCLC too.
  await says(again.locator("h1"), /NSCLC|LUAD/);
  await says(again.locator("main"), /^(paused|twin)\s+just now[\s\S]*NSCLC/);
  assert.equal(reports("room").length, 3);
  // The screen reads the diagnosis, which is written before the table and the terminal's line.
  await eventually(async () => {
    assert.equal(readFileSync(at("room/predictions.csv"), "utf8").trim().split("\n").length, 4);
    assert.deepEqual(
      second.printed.filter((line) => /^\w+: /.test(line)).map((line) => line.split(":")[0]),
      [name, name],
    );
  });
  const expected = JSON.parse(await lungscope("diagnose demo/model demo/slides/synthetic-151.svs --json"));
  assert.deepEqual(json(`room/${name}.json`).probabilities, expected.probabilities);
  await again.getByText("Open the slide").click();
  await says(again.locator(".strip"), /Most telling/);
  await second.kill();
});

test("an answer firms up while a slide is read, and one that is cut off is read again", async (t) => {
  await demo();
  mkdirSync(at("busy"));

  writeFileSync(
    at("busy/long.svs"),
    slide(256 * 120, 256 * 120, 0.5, [{ box: [0, 0, 1e6, 1e6], colour: [150, 90, 200] }], 0, true),
  );
  const line = "busy-room --model demo/model --watch busy --threads 1";
  const first = await serve(line);
  const page = await open(t, first);
  await says(
    page.locator("main"),
    /long\.svs\s+READING · NOT A RESULT YET\s+Leaning to [\s\S]* of [\d,]+ tiles[\s\S]*benign/,
  );
  await first.kill();
  assert.deepEqual(reports("busy-room"), []);

  const again = await open(t, await serve(`${line} --budget 1s`));
  await eventually(async () => assert.ok(json("busy-room/long.json").examined < 1));
  await says(again.locator("main"), /% of the slide was examined/);
  await again.setViewportSize({ width: 1920, height: 1080 });
  await eventually(async () =>
    assert.ok(await again.locator("main").evaluate((main) => main.scrollHeight <= main.clientHeight)),
  );

  // The last answer does not stand for a later slide that has none.
  writeFileSync(at("busy/no-scale.svs"), slide(512, 512, 0, []));
  await says(again.locator("main"), /^no-scale\.svs\s+NO RESULT[\s\S]*--slide-mpp/);
});

test("an answer holds the screen under its whole name, and no retry or repeat passes for a new one", async (t) => {
  await demo();
  mkdirSync(at("day"));
  const page = await open(t, await serve("day-room --model demo/model --watch day"));
  const main = page.locator("main");
  writeFileSync(at("day/damaged.svs"), slide(512, 512, 0, []));
  await says(main, /^damaged\.svs\s+NO RESULT/);
  const failedAt = Date.now();
  await eventually(async () =>
    assert.match(readFileSync(at("day-room/predictions.csv"), "utf8"), /\ndamaged\.svs,.*unreadable/),
  );

  const name = "a-patient-whose-name-is-long-2027-000123";
  writeFileSync(at(`day/${name}.svs`), smear("150"));
  await new Promise((resume) => setTimeout(resume, 1000));
  writeFileSync(at("day/next.svs"), smear("154").subarray(0, 5000));
  await says(main, new RegExp(`^${name}\\s+just now[\\s\\S]*Benign`));
  await says(page.locator("footer"), /next\.svs\s+Arriving/);
  rmSync(at("day/next.svs"));
  // The damaged slide is tried again after 15 s.
  while (Date.now() < failedAt + 18_000) assert.doesNotMatch(await main.innerText(), /damaged/);

  writeFileSync(at("day/again.svs"), smear("150"));
  await says(main, new RegExp(`^again\\.svs\\s+NO RESULT[\\s\\S]*same slide as ${name}`));
  await page.getByText("All cases").click();
  await says(page.locator("tbody"), /^damaged\.svs\s+Unreadable/);
});
