import re

import numpy as np

from facesearch.cli.train_landmarks import train_landmarks
from facesearch.trial.pack import load_trial_pack
from facesearch.trial.samples import list_sample_photos
from facesearch.vision.photo import open_photo
from facesearch.vision.recipes.factory import load_recipe


def test_four_point_model_is_trained_and_loaded_by_fused_recipe(tmp_path, capsys):
    pack, lines = load_trial_pack(), ["file,x1,y1,x2,y2,x3,y3,x4,y4"]
    for person, (path, *_) in list_sample_photos().items():
        photo = open_photo(path.read_bytes())
        faces = pack.detect_faces(photo)[:1]
        lines += [f"{person}/{path.name}," + ",".join(map(str, faces[0].landmarks[:4].ravel()))]
    lines += ["s1/2.pgm," + ",".join(map(str, np.arange(900, 908)))]
    (tmp_path / "points.csv").write_text("\n".join(lines))

    train_landmarks(path.parents[1], tmp_path / "points.csv", tmp_path / "model.npz", "trial")

    output = capsys.readouterr()
    assert "Skipped s1/2.pgm" in output.err
    assert float(re.search(r"14 held-out faces: ([\d.]+)%", output.out)[1]) < 8
    recipe = load_recipe("fused", pack, landmark_model=tmp_path / "model.npz")
    assert recipe.extract_raw_features(photo, faces).shape == (1, pack.dimension + 16)
