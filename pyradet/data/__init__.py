"""Files → reader → `Split` of Detectron2 dataset dicts → mapper → loader."""
