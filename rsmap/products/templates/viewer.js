const [viewer, view, swipe] = ["viewer", "view", "swipe"].map(id => document.getElementById(id));
const set = (name, value) => viewer.style.setProperty("--" + name, value);
const clamp = (value, low, high) => Math.min(high, Math.max(low, value));
const filled = ["--across", "--down"].map(name => +viewer.style.getPropertyValue(name));
const FEWEST_PIXELS = 24; // across the view
const GRIP = 0.03; // of the view, on each side of the divider
let zoom = 1;
let middle = [0.5, 0.5]; // the place in the middle of the view, as shares of the map
let drag = null;

function show(wanted, at) {
  const pixels = Math.max(...[...view.querySelectorAll("img")].map(image => image.naturalWidth));
  zoom = clamp(wanted, 1, Math.max(1, pixels / filled[0] / FEWEST_PIXELS));
  middle = at.map((share, axis) => {
    const half = Math.min(0.5, 0.5 / (zoom * filled[axis]));
    return clamp(share, half, 1 - half);
  });
  const metres = view.dataset.metres / filled[0] / zoom;
  const power = 10 ** Math.floor(Math.log10(metres / 4));
  const length = power * ([5, 2].find(step => step * power <= metres / 4) ?? 1);
  const label = length >= 1000 ? `${length / 1000} km` : `${+length.toPrecision(1)} m`;
  for (const bar of view.querySelectorAll(".scale-bar")) bar.textContent = label;
  for (const entry of Object.entries({ zoom, x: middle[0], y: middle[1], bar: length / metres })) set(...entry);
  view.classList.toggle("zoomed", zoom > 1);
}

function pointer(event) {
  const box = view.getBoundingClientRect();
  return [(event.clientX - box.left) / box.width, (event.clientY - box.top) / box.height];
}
const ground = point => point.map((share, axis) => middle[axis] + (share - 0.5) / (zoom * filled[axis]));

// Put a place on the map under a point of the view.
function hold(place, point) {
  show(zoom, ground(point).map((share, axis) => middle[axis] + place[axis] - share));
}

function zoomAt(event, factor) {
  const place = ground(pointer(event));
  show(zoom * factor, middle);
  hold(place, pointer(event));
}

swipe.oninput = () => set("split", swipe.value + "%");
view.onpointerdown = event => {
  const point = pointer(event);
  const pans = zoom > 1 && Math.abs(point[0] - swipe.value / 100) > GRIP;
  drag = { place: pans && ground(point) };
  view.setPointerCapture(event.pointerId);
};
view.onpointermove = event => {
  if (!drag) return;
  if (drag.place) return hold(drag.place, pointer(event));
  swipe.value = 100 * pointer(event)[0];
  swipe.oninput();
};
view.onlostpointercapture = () => (drag = null);
view.ondblclick = event => zoomAt(event, 2);
view.addEventListener("wheel", event => {
  if (!event.ctrlKey && !event.metaKey) return; // the page scrolls
  event.preventDefault();
  zoomAt(event, 2 ** clamp(-event.deltaY / 100, -0.5, 0.5));
}, { passive: false });
document.getElementById("zoom-in").onclick = () => show(zoom * 2, middle);
document.getElementById("zoom-out").onclick = () => show(zoom / 2, middle);
document.getElementById("zoom-whole").onclick = () => show(1, middle);
for (const choice of viewer.querySelectorAll("[name=layer]")) {
  choice.onchange = () => {
    for (const layer of view.querySelectorAll(".layer"))
      for (const side of ["left", "right"]) layer.classList.toggle(side, layer.classList.contains(choice.dataset[side]));
  };
}
// A button elsewhere on the page can name a place: its middle and its size, as shares of the map.
document.addEventListener("click", event => {
  if (!event.target.dataset.show) return;
  const [x, y, width, height] = JSON.parse(event.target.dataset.show);
  show(0.35 / Math.max(width * filled[0], height * filled[1]), [x, y]);
  viewer.scrollIntoView({ block: "nearest" });
});
