// The slice viewer. It shows an image along its own voxel axes, so that thick or tilted slices stay sharp.

const AXIAL = 2;
const MOST_ZOOM = 6;
const WHEEL_STEP = 40; // A touchpad sends many small movements where a mouse sends one of about 100.
const SWIPE_STEP = 8; // Pixels for each slice.
const STRIP = 1.6; // The height of the line under a picture, over that of its type.
const SAVED_WIDTH = 2100; // Seven inches, at 300 dpi.
const PNG_300_DPI = [0, 0, 0, 9, 112, 72, 89, 115, 0, 0, 46, 35, 0, 0, 46, 35, 1, 120, 165, 63, 118]; // A pHYs chunk.
const PNG_HEADER_LENGTH = 33;

function download(content, name) {
  element("a", { href: URL.createObjectURL(content), download: name }).click();
}

function keyElement(key) {
  const sample = element("i", { className: key.kind });
  sample.style.background = key.kind === "bar" ? `linear-gradient(90deg, ${key.colours})` : key.colours[0];
  return element("span", { className: "key" }, key.before, sample, key.after);
}

/** Draw the keys of a legend in rows, and return the height that they took. */
function drawLegend(context, keys, top, em) {
  let left = em;
  let middle = top + em;
  context.textAlign = "left";
  for (const key of keys) {
    const indent = context.measureText(`${key.before} `).width;
    const length = { line: 1.5, patch: 1, bar: 8 }[key.kind] * em;
    const width = indent + length + context.measureText(` ${key.after}`).width + em;
    if (left + width > context.canvas.width) {
      left = em;
      middle += 1.6 * em;
    }
    context.fillStyle = "#fff";
    context.fillText(key.before, left, middle);
    context.fillText(` ${key.after}`, left + indent + length, middle);
    context.fillStyle = context.createLinearGradient(left + indent, 0, left + indent + length, 0);
    key.colours.forEach((colour, place) => context.fillStyle.addColorStop(place / Math.max(key.colours.length - 1, 1), colour));
    const thickness = key.kind === "line" ? em / 5 : em;
    context.fillRect(left + indent, middle - thickness / 2, length, thickness);
    left += width;
  }
  return keys.length ? middle + em - top : 0;
}

class SliceViewer {
  /** `root` is the markup of the macro in viewer.html. `plane` shows alone at first; without it, all three do. */
  constructor(root, { plane = null, name = "slices", alwaysScrolls = false } = {}) {
    this.root = root;
    this.name = name;
    this.alwaysScrolls = alwaysScrolls;
    this.layers = [];
    this.image = null;
    this.opening = null;
    this.point = null; // Where the three planes meet, in the world.
    this.centre = null; // What a zoomed picture is centred on, likewise.
    this.showing = 0; // Counts the calls of `show`, of which only the last may finish.
    this.wheel = 0;
    this.panels = [...root.querySelectorAll(".panel")].map((box, normal) => ({
      plane: normal,
      box,
      canvas: box.querySelector("canvas"),
      slider: box.querySelector("input"),
    }));
    this.listen();
    this.choosePlane(plane);
  }

  part(name) {
    return this.root.querySelector(`[data-part=${name}]`);
  }

  /** Show what View.contents gave, or a promise of it. The position, zoom and contrast stay as they are. */
  async show(promised) {
    const turn = ++this.showing;
    this.image = null;
    this.draw();
    const contents = await promised;
    const layers = await Promise.all(contents.layers.map(unpack));
    if (turn !== this.showing) {
      return;
    }
    this.layers = layers;
    this.image = layers[0];
    this.opening = contents.opening;
    this.oriented = contents.oriented ?? true;
    this.point ??= contents.opening;
    this.centre ??= contents.opening;
    this.buildChoices(contents.places);
    this.draw();
  }

  buildChoices(places) {
    const images = this.layers.filter((layer) => layer.kind === "image");
    this.part("image").replaceChildren(...images.map((image, index) => new Option(image.title, index)));
    this.part("image").hidden = images.length < 2;
    this.part("switches").replaceChildren(...this.overlays().map((layer) => this.buildSwitch(layer)));
    const buttons = places.map((place) => element("button", { onclick: () => this.goTo(place.point) }, place.title));
    this.part("places").replaceChildren("Go to", ...buttons);
    this.part("places").hidden = !places.length;
  }

  buildSwitch(layer) {
    layer.switch = element("input", { type: "checkbox", checked: layer.shown, onchange: () => this.draw() });
    const label = layer.keys.length === 1 ? keyElement(layer.keys[0]) : layer.title;
    return element("label", {}, layer.switch, label);
  }

  overlays() {
    return this.layers.filter((layer) => layer.kind !== "image");
  }

  shownOverlays() {
    return this.overlays().filter((layer) => layer.switch.checked);
  }

  shownPanels() {
    return this.panels.filter((panel) => !panel.box.hidden);
  }

  /** The voxel of the image in which the three planes meet. */
  voxel() {
    return move(this.image.fromWorld, this.point).map((value, axis) => clamp(Math.round(value), 0, this.image.shape[axis] - 1));
  }

  /** A plane's width and height in mm. */
  extent(plane) {
    return axesIn(plane).map((axis) => this.image.shape[axis] * this.image.spacing[axis]);
  }

  get zoom() {
    return Number(this.part("zoom").value);
  }

  /** The grey of each of an image's 256 levels, at the chosen contrast and brightness. */
  shades() {
    const contrast = this.part("contrast").value;
    const brightness = this.part("brightness").value;
    return Array.from({ length: 256 }, (_, level) => clamp(Math.round((level * brightness - 128) * contrast + 128), 0, 255));
  }

  /** The image's scale, if it has a unit, in those greys. */
  imageKeys() {
    const stops = this.shades().filter((_, level) => level % 15 === 0);
    return this.image.keys.map((key) => ({ ...key, colours: stops.map((shade) => `rgb(${shade} ${shade} ${shade})`) }));
  }

  // What the reader can do.

  choosePlane(plane) {
    this.plane = plane;
    this.root.classList.toggle("single", plane !== null);
    for (const panel of this.panels) {
      panel.box.hidden = plane !== null && plane !== panel.plane;
    }
    for (const button of this.part("planes").children) {
      button.ariaCurrent = button.value === String(plane ?? "");
    }
    this.draw();
  }

  goTo(point) {
    this.point = point;
    this.centre = point;
    this.draw();
  }

  setSlice(plane, index) {
    const voxel = this.voxel();
    voxel[plane] = clamp(index, 0, this.image.shape[plane] - 1);
    this.point = move(this.image.toWorld, voxel);
    this.draw();
  }

  step(plane, steps) {
    if (this.image) {
      this.setSlice(plane, this.voxel()[plane] + steps);
    }
  }

  setZoom(zoom) {
    this.part("zoom").value = clamp(zoom, 1, MOST_ZOOM);
    this.draw();
  }

  /** Move a zoomed picture by so many mm, to the right and up. */
  pan(panel, offsets) {
    const voxel = move(this.image.fromWorld, this.centre);
    axesIn(panel.plane).forEach((axis, side) => {
      voxel[axis] = panel.frame.middle[side] - offsets[side] / this.image.spacing[axis];
    });
    this.centre = move(this.image.toWorld, voxel);
    this.draw();
  }

  /** Switch the overlays off, or bring back those that were on. */
  toggleOverlays() {
    const shown = this.shownOverlays();
    for (const layer of shown.length ? shown : (this.lastShown ?? this.overlays())) {
      layer.switch.checked = !shown.length;
    }
    this.lastShown = shown.length ? shown : null;
    this.draw();
  }

  reset() {
    for (const name of ["zoom", "contrast", "brightness"]) {
      this.part(name).value = this.part(name).defaultValue;
    }
    this.goTo(this.opening);
  }

  /** Save the planes as they are shown, over their legend, as a PNG for print. */
  async save() {
    const planes = this.shownPanels().map((panel) => panel.plane);
    const scale = SAVED_WIDTH / planes.reduce((sum, plane) => sum + this.extent(plane)[0], 0);
    const em = SAVED_WIDTH / 64;
    const height = Math.round(scale * Math.max(...planes.map((plane) => this.extent(plane)[1])) + STRIP * em);
    const keys = [...this.imageKeys(), ...this.shownOverlays().flatMap((layer) => layer.keys)];
    const sheet = element("canvas", { width: SAVED_WIDTH });
    const context = sheet.getContext("2d");
    const type = { font: `${em}px sans-serif`, textBaseline: "middle" };
    sheet.height = height + drawLegend(Object.assign(context, type), keys, height, em);
    context.fillRect(0, 0, sheet.width, sheet.height);
    drawLegend(Object.assign(context, type), keys, height, em);
    let left = 0;
    for (const plane of planes) {
      const canvas = element("canvas", { width: Math.round(scale * this.extent(plane)[0]), height });
      this.drawPlane(canvas, plane, scale, em);
      context.drawImage(canvas, left, 0);
      left += canvas.width;
    }
    const png = await new Promise((resolve) => sheet.toBlob(resolve));
    const parts = [png.slice(0, PNG_HEADER_LENGTH), new Uint8Array(PNG_300_DPI), png.slice(PNG_HEADER_LENGTH)];
    download(new Blob(parts, { type: "image/png" }), `${this.name}.png`);
  }

  // Drawing.

  draw() {
    const panels = this.shownPanels();
    this.root.ariaBusy = !this.image;
    if (!this.image || !this.root.isConnected) {
      // Nobody must take the last person's head for this one's.
      panels.forEach(({ canvas }) => canvas.getContext("2d").clearRect(0, 0, canvas.width, canvas.height));
      return;
    }
    this.root.classList.toggle("zoomed", this.zoom > 1);
    panels.forEach(({ box, plane }) => (box.style.flexGrow = this.extent(plane)[0]));
    for (const { canvas } of panels) {
      canvas.width = Math.max(canvas.clientWidth * devicePixelRatio, 1);
      canvas.height = Math.max(canvas.clientHeight * devicePixelRatio, 1);
    }
    const em = 14 * devicePixelRatio;
    const fits = panels.flatMap(({ canvas, plane }) => [canvas.width / this.extent(plane)[0], Math.max(canvas.height - STRIP * em, 1) / this.extent(plane)[1]]);
    for (const panel of panels) {
      panel.frame = this.drawPlane(panel.canvas, panel.plane, Math.min(...fits), em);
      panel.slider.max = this.image.shape[panel.plane] - 1;
      panel.slider.value = this.voxel()[panel.plane];
      panel.slider.ariaValueText = this.positionOf(panel.plane);
      if (panels.length > 1) {
        this.drawCross(panel);
      }
    }
    // An overlay with one key has it on its switch.
    const keys = this.shownOverlays().flatMap((layer) => (layer.keys.length > 1 ? layer.keys : []));
    this.part("legend").replaceChildren(...[...this.imageKeys(), ...keys].map(keyElement));
    this.part("region").textContent = this.regionAtPoint();
  }

  positionOf(plane) {
    if (!this.oriented) {
      return "sides unknown";
    }
    const position = Math.round(move(this.image.toWorld, this.voxel())[plane]);
    return `${"xyz"[plane]} = ${position} mm`.replace("-", "\u2212");
  }

  regionAtPoint() {
    const tints = this.overlays().filter((layer) => layer.kind === "labels");
    const regions = tints.map((layer) => layer.regions[nearest(layer, ...move(layer.fromWorld, this.point))]);
    return regions.find(Boolean)?.name ?? "";
  }

  /** For a plane in a picture of some size: the voxel at its middle, and the pixels to a voxel. `scale` is pixels to a mm. */
  frameOf(size, plane, scale) {
    const centre = move(this.image.fromWorld, this.centre);
    const pixels = axesIn(plane).map((axis) => scale * this.zoom * this.image.spacing[axis]);
    const middle = axesIn(plane).map((axis, side) => {
      const count = this.image.shape[axis];
      const half = Math.min(size[side] / pixels[side], count) / 2;
      return clamp(centre[axis], half - 0.5, count - half - 0.5);
    });
    return { size, middle, pixels };
  }

  /** Where in a plane's picture a voxel lies. */
  pixelOf(plane, { size, middle, pixels }, voxel) {
    const [across, up] = axesIn(plane);
    return [size[0] / 2 + (voxel[across] - middle[0]) * pixels[0], size[1] / 2 - (voxel[up] - middle[1]) * pixels[1]];
  }

  /** The pictures of a slice, from the bottom up. The last of each layer and plane is kept. */
  picturesOf(plane) {
    const index = this.voxel()[plane];
    const pictures = [imageSlice(this.image, plane, index, this.shades())];
    for (const layer of this.shownOverlays()) {
      layer.kept ??= [];
      if (layer.kept[plane]?.index !== index || layer.kept[plane].image !== this.image) {
        layer.kept[plane] = { index, image: this.image, picture: overlaySlice(layer, this.image, plane, index) };
      }
      pictures.push(layer.kept[plane].picture);
    }
    return pictures;
  }

  drawPlane(canvas, plane, scale, em) {
    const frame = this.frameOf([canvas.width, canvas.height - STRIP * em], plane, scale);
    const [left, bottom] = this.pixelOf(plane, frame, [-0.5, -0.5, -0.5]);
    const [right, top] = this.pixelOf(plane, frame, this.image.shape.map((count) => count - 0.5));
    const context = canvas.getContext("2d");
    context.imageSmoothingQuality = "high";
    for (const picture of this.picturesOf(plane)) {
      context.drawImage(picture, left, top, right - left, bottom - top);
    }
    context.fillRect(0, frame.size[1], canvas.width, canvas.height);
    Object.assign(context, { font: `${em}px sans-serif`, textAlign: "center", textBaseline: "middle", fillStyle: "#fff" });
    const line = canvas.height - (STRIP * em) / 2;
    if (this.oriented) {
      context.fillText(plane ? "L" : "P", 0.15 * canvas.width, line);
      context.fillText(plane ? "R" : "A", 0.85 * canvas.width, line);
    }
    context.fillText(this.positionOf(plane), 0.5 * canvas.width, line);
    return frame;
  }

  drawCross({ canvas, plane, frame }) {
    const [x, y] = this.pixelOf(plane, frame, this.voxel());
    const context = canvas.getContext("2d");
    const gap = 5 * devicePixelRatio;
    context.beginPath();
    for (const [right, down] of [[1, 0], [-1, 0], [0, 1], [0, -1]]) {
      context.moveTo(x + gap * right, y + gap * down);
      context.lineTo(x + 2.4 * gap * right, y + 2.4 * gap * down);
    }
    Object.assign(context, { strokeStyle: "#ff7fe0", lineWidth: devicePixelRatio }).stroke();
  }

  // Keys, the wheel, the mouse and fingers.

  listen() {
    for (const panel of this.panels) {
      panel.slider.addEventListener("input", () => this.image && this.setSlice(panel.plane, Number(panel.slider.value)));
      panel.canvas.addEventListener("wheel", (event) => this.onWheel(event, panel), { passive: false });
      panel.canvas.addEventListener("pointerdown", (event) => this.onPress(event, panel));
      panel.canvas.addEventListener("pointermove", (event) => this.onDrag(event, panel));
      panel.canvas.addEventListener("click", (event) => this.onClick(event, panel));
    }
    for (const button of this.part("planes").children) {
      button.addEventListener("click", () => this.choosePlane(button.value ? Number(button.value) : null));
    }
    for (const name of ["zoom", "contrast", "brightness"]) {
      this.part(name).addEventListener("input", () => this.draw());
    }
    this.part("image").addEventListener("change", (event) => {
      this.image = this.layers.filter((layer) => layer.kind === "image")[event.target.value];
      this.draw();
    });
    this.part("reset").addEventListener("click", () => this.reset());
    this.part("save")?.addEventListener("click", () => this.image && this.save());
    new ResizeObserver(() => this.draw()).observe(this.part("stage"));
  }

  /** Take the keys while the focus is on a picture. A page that has keys of its own calls the methods instead. */
  takeKeys() {
    for (const panel of this.panels) {
      panel.canvas.tabIndex = 0;
      panel.canvas.addEventListener("keydown", (event) => this.onKey(event, panel));
    }
  }

  onKey(event, panel) {
    const [across] = axesIn(panel.plane); // Left and right move the cross.
    let action = {
      ArrowUp: () => this.step(panel.plane, 1),
      ArrowDown: () => this.step(panel.plane, -1),
      PageUp: () => this.step(panel.plane, 5),
      PageDown: () => this.step(panel.plane, -5),
      ArrowRight: () => this.step(across, 1),
      ArrowLeft: () => this.step(across, -1),
      "+": () => this.setZoom(this.zoom + 0.5),
      "=": () => this.setZoom(this.zoom + 0.5),
      "-": () => this.setZoom(this.zoom - 0.5),
      o: () => this.toggleOverlays(),
      O: () => this.toggleOverlays(),
      Escape: () => panel.canvas.blur(),
    }[event.key];
    const offsets = { ArrowUp: [0, -5], ArrowDown: [0, 5], ArrowRight: [-5, 0], ArrowLeft: [5, 0] }[event.key];
    if (event.shiftKey && offsets) {
      action = () => this.pan(panel, offsets);
    }
    if (action && this.image && !(event.ctrlKey || event.metaKey || event.altKey)) {
      event.preventDefault();
      action();
    }
  }

  onWheel(event, panel) {
    // Until the reader has clicked in the viewer, the wheel scrolls the page past it.
    if (!this.alwaysScrolls && !this.root.contains(document.activeElement)) {
      return;
    }
    event.preventDefault();
    // Firefox may count in lines, and a touchpad's pinch comes as the wheel with Ctrl.
    this.wheel += event.deltaY * (event.deltaMode || event.ctrlKey ? WHEEL_STEP : 1);
    if (Math.abs(this.wheel) < WHEEL_STEP) {
      return;
    }
    if (event.ctrlKey) {
      this.setZoom(this.zoom - 0.1 * Math.sign(this.wheel));
    } else {
      this.step(panel.plane, -Math.sign(this.wheel));
    }
    this.wheel = 0;
  }

  onPress(event, panel) {
    panel.canvas.setPointerCapture(event.pointerId);
    this.drag = { x: event.clientX, y: event.clientY, moved: false };
  }

  /** A drag moves a zoomed picture. Otherwise a finger runs through the slices, and the mouse moves the cross. */
  onDrag(event, panel) {
    if (!event.buttons || !this.drag || !this.image) {
      return;
    }
    const right = event.clientX - this.drag.x;
    const up = this.drag.y - event.clientY;
    if (!this.drag.moved && Math.hypot(right, up) < SWIPE_STEP) {
      return;
    }
    if (this.zoom > 1) {
      const mmPerPixel = (devicePixelRatio * this.image.spacing[axesIn(panel.plane)[0]]) / panel.frame.pixels[0];
      this.pan(panel, [right * mmPerPixel, up * mmPerPixel]);
    } else if (event.pointerType === "mouse") {
      this.pointAt(event, panel);
    } else if (Math.abs(right) >= SWIPE_STEP) {
      this.step(panel.plane, Math.trunc(right / SWIPE_STEP));
    } else {
      return;
    }
    this.drag = { x: event.clientX, y: event.clientY, moved: true };
  }

  onClick(event, panel) {
    if (this.image && !this.drag?.moved) {
      this.pointAt(event, panel);
    }
  }

  /** Bring the other two planes to the pointer. A zoom from the whole picture then goes towards it. */
  pointAt(event, { plane, frame }) {
    const offsets = [event.offsetX * devicePixelRatio - frame.size[0] / 2, frame.size[1] / 2 - event.offsetY * devicePixelRatio];
    const voxel = this.voxel();
    axesIn(plane).forEach((axis, side) => {
      voxel[axis] = frame.middle[side] + offsets[side] / frame.pixels[side];
    });
    this.point = move(this.image.toWorld, voxel);
    if (this.zoom === 1) {
      this.centre = this.point;
    }
    this.draw();
  }
}
