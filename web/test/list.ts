import assert from "node:assert/strict";
import { copyFileSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { test } from "node:test";
import type { Page } from "playwright-core";
import { at, demo, json, lungscope, open, says, serve } from "./lab.ts";

const column = (page: Page, name: string): Promise<string[]> => page.locator(`td.${name}`).allInnerTexts();

test("the list puts the wrong and the doubtful first, and sorts and filters", async (t) => {
  const rows = [
    "sure,ADC,ADC,ADC,confident,0.99,0.01",
    "case10,ADC,ADC,,uncertain,0.8,0.2",
    "case9,SCC,SCC,,uncertain,0.45,0.55",
    "odd,SCC,ADC,,out_of_scope,0.97,0.03",
    "slightly wrong,SCC,ADC,,uncertain,0.6,0.4",
    "very wrong,ADC,SCC,SCC,confident,0.05,0.95",
  ];
  writeFileSync(at("table.csv"), ["case,label,prediction,call,status,p_ADC,p_SCC", ...rows].join("\n"));
  await lungscope("score table.csv -o scored");
  const page = await open(t, await serve("scored"));
  await says(page.locator("tbody"), /sure/);
  assert.deepEqual(await column(page, "case"), ["very wrong", "slightly wrong", "odd", "case9", "case10", "sure"]);
  const confidences = (await column(page, "confidence")).map((text) => text.trim());
  assert.deepEqual(confidences, ["95%", "60%", "–", "55%", "80%", "99%"]);

  await page.locator("th").getByText("Case").click();
  assert.deepEqual(await column(page, "case"), ["case9", "case10", "odd", "slightly wrong", "sure", "very wrong"]);
  await page.locator("th").getByText("Case").click();
  await page.locator("button[name=Uncertain]").click();
  assert.deepEqual(await column(page, "case"), ["slightly wrong", "case10", "case9"]);
  await page.keyboard.press("/");
  await page.keyboard.type("CASE");
  assert.deepEqual(await column(page, "case"), ["case10", "case9"]);

  await page.reload();
  await says(page.locator("tbody"), /case10/);
  assert.deepEqual(await column(page, "case"), ["case10", "case9"]);
  for (const key of ["Escape", "ArrowDown", "Enter"]) await page.keyboard.press(key);
  await says(page.locator("body"), /1 of 2[\s\S]*no picture[\s\S]*Case case10/);
  await page.keyboard.press("n");
  await says(page.locator(".who"), /case9/);
  assert.equal(await page.getByText("Agree:").count(), 0);
  await says(page.locator(".who"), /Cohort’s report/);
  await page.keyboard.press("Escape");
  await says(page.locator("tr.visited"), /case9/);
});

test("readers' verdicts reach the table that score reads", async (t) => {
  const page = await open(t, await demo());
  await says(page.locator("button[name=All]"), /169/);
  await page.getByLabel("Folder").selectOption("evaluation");
  await page.locator("th").getByText("Confidence").click({ clickCount: 2 });
  await page.locator("tbody tr").first().click();
  await page.getByRole("button", { name: "Agree:" }).click();
  await says(page.locator(".reader"), /Type your name first/);
  await page.getByLabel("Your name").fill("AB");
  for (const key of ["Escape", "a"]) await page.keyboard.press(key);
  await says(page.locator(".verdicts"), /AB: .*\sagrees/);
  await page.keyboard.press("N");
  await says(page.locator("nav"), /2 of 18/);
  // Neither an arrow key nor the letters of a label save anything or run a shortcut.
  await page.getByLabel("Correct to").press("ArrowDown");
  await page.keyboard.type("malignant");
  await says(page.locator(".reader"), /Press Save to record/);
  assert.deepEqual(
    [await page.locator(".verdicts li").count(), /2 of 18/.test(await page.locator("nav").innerText())],
    [0, true],
  );
  const save = page.getByRole("button", { name: "Save" });
  await page.getByLabel("Correct to").selectOption("NSCLC-NOS");
  await save.click();
  await page.getByText("Take back").click();
  await says(page.locator(".reader"), /Taken back/);
  const label = (await page.getByText("Agree: benign").count()) ? "SCLC" : "benign";
  await page.getByLabel("Correct to").selectOption(label);
  await save.click();
  await says(page.locator(".verdicts"), /differs/);

  await page.getByRole("link", { name: "All cases" }).click();
  await says(page.locator("button[name=Disputed]"), /1/);
  const [download] = await Promise.all([page.waitForEvent("download"), page.getByText("Export the verdicts").click()]);
  await download.saveAs(at("exported.csv"));
  const lines = readFileSync(at("exported.csv"), "utf8").trim().split("\n");
  const [header, ...verdicts] = lines.map((line) => line.split(",").at(-1)).filter(Boolean);
  assert.deepEqual([header, verdicts.length, verdicts.includes(label)], ["reader_AB", 2, true]);
  await lungscope("score exported.csv --recipe rose -o rescored");
  assert.match(JSON.stringify(json("rescored/metrics.json").readers), /"AB"/);
});

test("search knows statuses, and SCLC from NSCLC", async (t) => {
  const rows = [
    "a,SCLC,SCLC,SCLC,confident,0.01,0.99",
    "b,ADC,ADC,NSCLC,uncertain,0.6,0.4",
    "c,NSCLC,ADC,,out_of_scope,0.9,0.1",
  ];
  writeFileSync(at("small.csv"), ["case,label,prediction,call,status,p_ADC,p_SCLC", ...rows].join("\n"));
  await lungscope("score small.csv --recipe biopsy -o small");
  const page = await open(t, await serve("small"));
  for (const [words, cases] of [
    ["sclc", ["a"]],
    ["out of scope", ["c"]],
  ] as const) {
    await page.getByLabel("Search").fill(words);
    assert.deepEqual(await column(page, "case"), cases);
  }
});

test("a blind reader sees the answer after their verdict, and can list what they have left", async (t) => {
  await demo();
  await lungscope("diagnose demo/model demo/slides/synthetic-150.svs demo/slides/synthetic-154.svs -o study");
  const page = await open(t, await serve("study --blind"));
  await page.getByLabel("Your name").fill("GH");
  await page.keyboard.press("Enter");
  await page.locator("button[name='Left for me']").click();
  await says(page.locator("tbody"), /^(\s*case-\w{12}\s+To read){2}\s*$/);
  await page.locator("tbody a").first().click();
  await says(page.locator(".verdict"), /^Blind reading/);
  await page.getByLabel("Correct to").selectOption("SCLC");
  await page.getByRole("button", { name: "Save" }).click();
  await says(page.locator("aside"), /\(\d+%\)[\s\S]*GH: SCLC\s*blind/);
  await page.getByRole("link", { name: "All cases" }).click();
  await says(page.locator("tbody"), /^case-\w{12}\s+To read[\s–]*$/);
});

test("a patient's cases stand together under their answer, and an estimate has its interval", async (t) => {
  await demo();
  const slides = [150, 151, 152].map((number) => `demo/slides/synthetic-${number}.svs`);
  writeFileSync(at("patients.csv"), `path,patient\n${slides[0]},P1\n${slides[1]},P2\n${slides[2]},P1\n`);
  await lungscope("diagnose demo/model patients.csv -o by-patient");
  const page = await open(t, await serve("by-patient"));
  await says(page.locator("tbody"), /Patient P1: .* from 2 cases.*\s+synthetic-15[02][^P]*P1[^P]*synthetic-15[02]/);

  const rows = Array.from({ length: 60 }, (_, row) => `demo/slides/synthetic-${100 + row}.svs,p${row},${row}`);
  writeFileSync(at("numbers.csv"), ["path,patient,score", ...rows].join("\n"));
  await lungscope("train numbers.csv --recipe demo/model/recipe.toml --value score --set head.kind=mean -o numbers");
  const numbers = await open(t, await serve("numbers"), "#case/synthetic-110");
  await says(numbers.locator("main"), /Each tile's estimate[\s\S]*ESTIMATE\s+[\d.]+ \(\S+ to \S+\)\s+Observed 10/);
});

test("names stay text, and a report runs no script", async (t) => {
  const name = `<img src=x onerror="document.title='ran'">#?%2F&ü`;
  await demo();
  mkdirSync(at("odd"));
  copyFileSync(at("demo/slides/synthetic-169.svs"), at(`odd/${name}.svs`));
  await lungscope("diagnose demo/model odd -o odd-results");
  writeFileSync(at(`odd-results/${name}.html`), "<title>report</title><script>document.title='ran'</script>");
  const page = await open(t, await serve("odd-results"));
  await page.getByText(name).click();
  await page.locator(".reader").getByLabel("Your name").fill("<b id=bold>=1+1");
  await page.getByText("Agree:").click();
  await says(page.locator(".verdicts"), /^<b id=bold>=1\+1: /);
  await says(page.locator(".strip"), /Most telling/);
  assert.equal(await page.locator(".who b").innerText(), name);
  assert.equal(await page.locator("#bold, img[src=x]").count(), 0);
  const [report] = await Promise.all([page.context().waitForEvent("page"), page.getByText("Report").click()]);
  await report.waitForLoadState();
  assert.deepEqual([await page.title(), await report.title()], [`${name} · lungscope`, "report"]);
});
