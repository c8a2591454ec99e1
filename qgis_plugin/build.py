"""Zip the plugin for QGIS's "Install from ZIP": python qgis_plugin/build.py [FOLDER]"""

import sys
import zipfile
from pathlib import Path

HERE = Path(__file__).parent
NAME = "rsmap_qgis"

if __name__ == "__main__":
    folder = Path(sys.argv[1] if sys.argv[1:] else "dist")
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(folder / f"{NAME}.zip", "w", zipfile.ZIP_DEFLATED) as zipped:
        for file in (HERE.parent / "LICENSE", *sorted((HERE / NAME).iterdir())):
            if file.is_file():
                zipped.write(file, f"{NAME}/{file.name}")
    print(zipped.filename)
