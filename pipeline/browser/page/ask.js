// The page of `vfib serve`.
"use strict";

let file = null;
let clip = null; // the server's name for the file, once it has it

function forget() {
  if (clip) request(`clips/${clip}`, { method: "DELETE", keepalive: true }).catch(() => {});
  clip = null;
}

function take(files) {
  const limit = $("file").dataset.megabytes;
  forget();
  $("details").hidden = true;
  const isTooLarge = files[0]?.size > limit * 1e6;
  const fault = files.length > 1 ? "Take one clip at a time." : isTooLarge ? `${files[0].name} is over the limit of ${limit} MB.` : "";
  showError(fault);
  file = fault ? null : files[0];
  fill("clip", file, file?.name ?? "");
  $("clip").querySelector("[src]")?.addEventListener("error", () => fill("clip", null, `${file.name}, which this browser cannot play`));
}

async function send() {
  const body = new FormData($("form"));
  const isUploaded = Boolean(clip);
  body.set(...(isUploaded ? ["clip", clip] : ["video", file]));
  try {
    return await (await request("ask", { method: "POST", body })).json();
  } catch (error) {
    if (!isUploaded || error.status !== 410) throw error;
    clip = null;
    return send();
  }
}

function show({ filled, blanks, unsure, attention, calibrated }) {
  const lines = blanks.map((best, at) => ({
    name: (blanks.length > 1 ? `Blank ${at + 1}` : "Best answers") + (unsure[at] ? " (unsure)" : ""),
    words: best.map(({ word, probability }) => ({ word, note: probability.toFixed(2) })),
  }));
  $("sentence").textContent = filled;
  $("answers").replaceChildren(...lines.map(lineOf));
  $("calibration").hidden = calibrated;
  fill("attention", null, attention ? "Where the model looked" : "This model does not say where it looked.");
  if (attention) $("attention").append(element("img", { src: attention, alt: "Where the model looked" }));
  $("details").hidden = false;
  $("details").scrollIntoView({ block: "nearest" });
}

$("form").onsubmit = async (event) => {
  event.preventDefault();
  if (!file) return showError("Choose a clip first.");
  const asked = file;
  showError("");
  $("details").hidden = $("send").disabled = true;
  $("status").textContent = clip ? "Answering…" : "Watching the clip…";
  try {
    const answer = await send();
    if (asked === file) {
      clip = answer.clip;
      show(answer);
    }
  } catch (error) {
    showError(error.message);
  }
  $("send").disabled = false;
  $("status").textContent = "";
};
$("file").onchange = () => take($("file").files);
addEventListener("dragover", (event) => event.preventDefault());
addEventListener("drop", (event) => {
  if (!event.dataTransfer.files.length) return;
  event.preventDefault();
  take(($("file").files = event.dataTransfer.files));
});
addEventListener("pagehide", forget);
