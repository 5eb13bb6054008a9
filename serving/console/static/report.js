// The viewer of a stored gate report. A link cannot carry the API key, so the report is fetched and framed.

import { createAlert, createElement, setChildren } from "./dom.js";
import { fetchBlob } from "./http.js";

const parameters = new URLSearchParams(location.search);
const [version, number] = ["version", "record"].map((name) => Number(parameters.get(name)));
const main = document.querySelector("main");

try {
  const report = await fetchBlob(`models/${version}/reports/${number}`);
  const src = URL.createObjectURL(new Blob([report], { type: "text/html; charset=utf-8" }));
  // The sandbox allows no script. Without allow-same-origin, the report's links to its sections do nothing.
  const sandbox = "allow-same-origin";
  setChildren(
    main,
    createElement("iframe.report", { sandbox, title: `Gate report of version ${version}`, src }),
  );
} catch (error) {
  setChildren(main, createAlert("The report cannot be shown.", error.message));
}
