"""Detections → COCO AP, VOC mAP and the report."""
