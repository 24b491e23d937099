# From the checkout:  conda env create -f conda-env.yml && conda activate pcoc
name: pcoc
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pytorch>=2.9 # A CUDA build where conda finds a driver.
  - torchvision>=0.24
  - ray-default>=2.54,<3
  - fsspec # These two are what Ray's data, train and tune add.
  - pandas
  - mlflow>=3.10,<4
  - fastapi>=0.115
  - filelock>=4
  - jinja2>=3.1
  - matplotlib-base>=3.9
  - numpy>=2
  - optuna>=4
  - pillow>=11.3
  - pyarrow>=20
  - pydantic>=2.12,<3
  - python-multipart>=0.0.18
  - pyyaml>=6
  - rich>=13
  - safetensors>=0.5
  - scikit-learn>=1.4.2
  - scipy>=1.13
  - uvicorn>=0.30
  - pip
  - pip:
      - --editable .[hub] # Also brings faiss, pillow-heif and the hub's libraries.
