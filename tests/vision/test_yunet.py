import cv2
import numpy as np

from facesearch.vision.photo import open_photo


def test_detections_match_opencv_implementation(yunet_pack, shared):
    pixels = open_photo(
        (shared / "data/groups/2008_004176.jpg").read_bytes()
    ).render_detection_image()
    model = str(shared / "models/face_detection_yunet_2023mar.onnx")
    oracle = cv2.FaceDetectorYN.create(model, "", pixels.shape[1::-1], score_threshold=0.85)
    expected = oracle.detect(np.ascontiguousarray(pixels[..., ::-1]))[1]
    detections = yunet_pack.detector.detect_candidates(pixels, 24)
    detections = detections[detections.scores > 0.85]
    assert np.allclose(detections.scores, expected[:, 14], atol=1e-3)
    assert np.allclose(detections.boxes[:, :2], expected[:, :2], atol=0.1)
    assert np.allclose(detections.landmarks.reshape(-1, 10), expected[:, 4:14], atol=0.1)
