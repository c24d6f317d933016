"""One description of a dataset, written as each labelling tool would.

A dataset is {split: [(stem, (width, height), [(class name, [x1, y1, x2, y2]), ...]), ...]}.
"""

import csv
import json
import zlib
from xml.sax.saxutils import escape, quoteattr

import numpy as np
import yaml
from PIL import Image

SIMPLE = {
    "train": [
        ("a", (64, 48), [("cat", [4, 6, 20, 30]), ("dog", [30, 10, 64, 48])]),
        ("b", (40, 56), [("dog", [0, 0, 10, 12])]),
        ("empty", (32, 32), []),
    ],
    "val": [("c", (64, 48), [("dog", [8, 8, 24, 40])])],
}


def write_image(path, size, objects=()):
    """White objects on grey noise, which the file's name and size decide."""
    rng = np.random.default_rng([zlib.crc32(path.stem.encode()), *size])
    pixels = rng.integers(200, size=(size[1], size[0], 1), dtype=np.uint8).repeat(3, 2)
    for _, (x1, y1, x2, y2) in objects:
        pixels[max(0, int(y1)) : int(y2), max(0, int(x1)) : int(x2)] = 255
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def write_text(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")


def names_of(dataset):
    return sorted({name for images in dataset.values() for *_, objects in images for name, _ in objects})


def coco(root, dataset=SIMPLE, labels="annotations/instances_{}.json", images="{}"):
    for split, items in dataset.items():
        names = names_of({split: items})  # each file has its own ids, from 0 and with gaps
        content = {
            "images": [],
            "annotations": [],
            "categories": [{"id": 3 * i, "name": n} for i, n in enumerate(names)],
        }
        for image_id, (stem, size, objects) in enumerate(items):
            write_image(root / images.format(split) / f"{stem}.png", size, objects)
            content["images"].append({"id": image_id, "file_name": f"{stem}.png", "width": size[0], "height": size[1]})
            for name, (x1, y1, x2, y2) in objects:
                ids = {"id": len(content["annotations"]), "image_id": image_id, "category_id": 3 * names.index(name)}
                content["annotations"].append(ids | {"bbox": [x1, y1, x2 - x1, y2 - y1]})
        write_text(root / labels.format(split), json.dumps(content, ensure_ascii=False, indent=1))
    return root


def voc(root, dataset=SIMPLE, labels="Annotations", images="JPEGImages", lists=True):
    for split, items in dataset.items():
        for stem, size, objects in items:
            write_image(root / images.format(split) / f"{stem}.png", size, objects)
            body = f"<filename>{escape(stem)}.png</filename>\n"
            body += f"<size><width>{size[0]}</width><height>{size[1]}</height></size>\n"
            for name, (x1, y1, x2, y2) in objects:
                box = f"<xmin>{x1 + 1}</xmin><ymin>{y1 + 1}</ymin><xmax>{x2}</xmax><ymax>{y2}</ymax>"
                body += f"<object><name>{escape(name)}</name><bndbox>{box}</bndbox></object>\n"
            write_text(root / labels.format(split) / f"{stem}.xml", f"<annotation>\n{body}</annotation>\n")
        if lists:
            write_text(root / "ImageSets" / "Main" / f"{split}.txt", "".join(f"{stem}\n" for stem, *_ in items))
    return root


def yolo(root, dataset=SIMPLE, labels="labels/{}", images="images/{}"):
    names = names_of(dataset)
    for split, items in dataset.items():
        for stem, (width, height), objects in items:
            write_image(root / images.format(split) / f"{stem}.png", (width, height), objects)
            lines = (
                f"{names.index(name)} {(x1 + x2) / 2 / width} {(y1 + y2) / 2 / height} "
                f"{(x2 - x1) / width} {(y2 - y1) / height}\n"
                for name, (x1, y1, x2, y2) in objects
            )
            write_text(root / labels.format(split) / f"{stem}.txt", "".join(lines))
    description = {split: images.format(split) for split in dataset} | {"names": names}
    write_text(root / "data.yaml", yaml.safe_dump(description, allow_unicode=True))
    return root


def darknet(root, dataset=SIMPLE):
    (yolo(root, dataset, labels="obj", images="obj") / "data.yaml").unlink()
    write_text(root / "obj.names", "\n".join(names_of(dataset)))
    settings = "names = data/obj.names\nbackup = backup/\neval = coco\n"
    for split, items in dataset.items():
        write_text(root / f"{split}.txt", "".join(f"data/obj/{stem}.png\n" for stem, *_ in items))
        settings += f"{'valid' if split == 'val' else split} = data/{split}.txt\n"
    write_text(root / "obj.data", settings)
    return root


def labelme(root, dataset=SIMPLE):
    for split, items in dataset.items():
        for stem, size, objects in items:
            write_image(root / split / f"{stem}.png", size, objects)
            shapes = [{"label": n, "points": [box[2:], box[:2]], "shape_type": "rectangle"} for n, box in objects]
            content = {"shapes": shapes, "imagePath": f"{stem}.png", "imageWidth": size[0], "imageHeight": size[1]}
            write_text(root / split / f"{stem}.json", json.dumps(content, ensure_ascii=False, indent=1))
    return root


def cvat(root, dataset=SIMPLE):
    body = ""
    for split, items in dataset.items():
        for stem, size, objects in items:
            write_image(root / "images" / split.title() / f"{stem}.png", size, objects)
            body += f'<image name="{stem}.png" subset="{split.title()}" width="{size[0]}" height="{size[1]}">\n'
            for name, (x1, y1, x2, y2) in objects:
                body += f'<box label={quoteattr(name)} xtl="{x1}" ytl="{y1}" xbr="{x2}" ybr="{y2}"/>\n'
            body += "</image>\n"
    write_text(root / "annotations.xml", f"<annotations><version>1.1</version>\n{body}</annotations>\n")
    return root


def csv_boxes(root, dataset=SIMPLE):
    for split, items in dataset.items():
        rows = [["filename", "width", "height", "class", "xmin", "ymin", "xmax", "ymax"]]
        for stem, size, objects in items:
            write_image(root / split / f"{stem}.png", size, objects)
            rows += [[f"{stem}.png", *size, name, *box] for name, box in objects or [("", [""] * 4)]]
        with (root / split / "_annotations.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows(rows)
    return root


def edit_json(path, change):
    content = json.loads(path.read_text(encoding="utf-8"))
    change(content)
    path.write_text(json.dumps(content))
