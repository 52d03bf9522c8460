# The requests of the `home` dataset. All are model-written.

# For each tool and setting: what people say when they want it. Few of them name the tool or the setting.
wishes:
  lights:
    "on":
      - turn on the lights in the {room}
      - it is too dark in the {room}
      - I can't see a thing in the {room}
      - light up the {room}
      - the {room} is pitch black
      - I need a lamp to read in the {room}
      - brighten the {room}
      - the {room} looks gloomy
      - switch the {room} lamp on
      - I keep bumping into things in the {room}
    "off":
      - turn off the lights in the {room}
      - kill the lights in the {room}
      - someone left a lamp burning in the {room}
      - make the {room} dark
      - lights out in the {room}
      - the bulbs in the {room} are wasting power
      - I want to sleep in the {room}
      - put out the lamp in the {room}
      - switch the {room} lamp off
      - nobody needs light in the {room}
  heating:
    up:
      - turn up the heating in the {room}
      - I am freezing in the {room}
      - warm up the {room}
      - it is chilly in the {room}
      - the {room} feels like a fridge
      - raise the temperature in the {room}
      - my feet are cold in the {room}
      - we are shivering in the {room}
      - the {room} radiator should do more
      - I need a coat in the {room}
    down:
      - turn down the heating in the {room}
      - I am sweating in the {room}
      - cool the {room} a little
      - it is too hot in the {room}
      - the {room} feels like a sauna
      - lower the temperature in the {room}
      - we are boiling in the {room}
      - the {room} is overheated
      - ease off the {room} radiator
      - I am melting in the {room}
  blinds:
    open:
      - open the blinds in the {room}
      - let the sun into the {room}
      - I want to see the view from the {room}
      - raise the shades in the {room}
      - the plants in the {room} need daylight
      - pull back the {room} curtains
      - uncover the {room} windows
      - roll up the shutters in the {room}
      - I would like to look outside from the {room}
      - let the morning into the {room}
    closed:
      - close the blinds in the {room}
      - the sun is in my eyes in the {room}
      - the neighbours can look into the {room}
      - lower the shades in the {room}
      - I want some privacy in the {room}
      - draw the {room} curtains
      - cover the {room} windows
      - roll down the shutters in the {room}
      - there is glare on my screen in the {room}
      - give the {room} some shade
  music:
    louder:
      - make the music louder in the {room}
      - I can barely hear the song in the {room}
      - crank up the {room} speakers
      - more volume in the {room}
      - the radio is too faint in the {room}
      - we want to dance in the {room}
      - pump up the sound in the {room}
      - blast this tune in the {room}
      - boost the {room} stereo
      - the party in the {room} needs more noise
    quieter:
      - make the music quieter in the {room}
      - the song in the {room} hurts my ears
      - hush the {room} speakers
      - less volume in the {room}
      - the radio is deafening in the {room}
      - I am on the phone in the {room}
      - soften the sound in the {room}
      - we have to shout in the {room}
      - tone down the {room} stereo
      - it is too noisy in the {room}
  door:
    locked:
      - lock the {room} door
      - keep everyone out of the {room}
      - secure the {room}
      - nobody should enter the {room}
      - bolt the {room}
      - the {room} is off limits now
      - I am worried about burglars in the {room}
      - seal off the {room}
      - the children must not get into the {room}
      - block the way into the {room}
    unlocked:
      - unlock the {room} door
      - let me into the {room}
      - I forgot my key to the {room}
      - the cleaner needs access to the {room}
      - unbolt the {room}
      - I am stuck outside the {room}
      - guests may enter the {room} now
      - release the latch of the {room}
      - the dog is trapped in the {room}
      - buzz the plumber into the {room}

# What stands around a wish, and the rooms.
usual:
  frames: ["{}.", "{}!", "Hey, {}.", "Okay, {}.", "Listen, {}.", "{}, thanks.", "Hi, {}.", "Oh, {}."]
  rooms: [kitchen, bedroom, office, garage, hallway, bathroom, attic, basement, studio, nursery, lounge, workshop,
    living room, guest room, library, gym, dining room, laundry, shed, cabin, barn, foyer, corridor, closet, playroom,
    sunroom, salon, gallery, annex, suite, tower, cottage, back room, front hall, storeroom, chapel]
held_out:
  frames: ["Right, {}.", "Excuse me, {}.", "{}, cheers.", "So, {}!"]
  rooms: [cellar, loft, study, pantry, spare room, lobby, den, porch, parlor, game room]
